"""Logs written after public bug reports. Their verdicts are model-labelled."""

import json
import re
from pathlib import Path

import pytest

from support.logs import analyze, analyze_text, gist
from support.text_changes import CHANGES

CASES = sorted(Path(__file__).with_name("cases").iterdir())
# Layouts that destroy the table which gives the ranks.
UNREADABLE = {
    "ncclras-report": ["cut at 80"],
    "ray-rank-table": ["wrapped at 60", "glued", "glued with spaces"],
}
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_the_case_gets_its_verdict(case):
    expected = json.loads((case / "expect.json").read_text())

    verdict = analyze(case / "job.log").to_dict()["verdict"]

    assert verdict["kind"] in expected["kinds"]
    assert expected["culprits"] in (None, verdict["culprits"])
    assert expected["seq"] in (None, verdict["seq"])
    shown = json.dumps(verdict, ensure_ascii=False).replace(str(case), "")
    assert [word for word in expected.get("mentions", ()) if word not in shown] == []
    for advice in expected.get("advises", ()):
        assert advice in " ".join(verdict["next_steps"])


@each_case
def test_no_change_to_the_text_changes_the_verdict(case, tmp_path):
    def outcome(report):
        return *gist(report), report.verdict.confidence, len(report.verdict.next_steps)

    text = (case / "job.log").read_text()
    clean = outcome(analyze(case / "job.log"))

    changed = {n: outcome(analyze_text(tmp_path, change(text))) for n, change in CHANGES.items()}

    for name in UNREADABLE.get(case.name, ()):
        assert changed.pop(name)[1] == (), "a rank that is lost with the layout is not guessed"
    assert changed == dict.fromkeys(changed, clean)


@each_case
def test_every_quote_is_on_the_line_that_it_names(case):
    lines = (case / "job.log").read_text().split("\n")

    report = analyze(case / "job.log")

    evidence = "\n".join(line for f in (report.verdict, *report.findings) for line in f.evidence)
    quotes = re.findall(r"job\.log:(\d+)(?:: (\S+))?", evidence)
    assert quotes
    for number, first_word in quotes:
        assert first_word in lines[int(number) - 1]
