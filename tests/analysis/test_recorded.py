"""Whole verdicts, word for word. `tools/record` records them again; read what it changes."""

import importlib
import pkgutil
import re

import pytest

from pytracer.analysis import rules
from pytracer.analysis.rules import FALLBACKS, RULES
from pytracer.analysis.rules.rule import Rule
from pytracer.report.columns import width
from support.recorded import RECORDED, TESTS, as_files, verdicts_in

SENTENCES = ("summary", "evidence", "next_steps")

EVERY_RULE = (*RULES, *FALLBACKS)


@pytest.fixture(scope="module")
def english(recorded_jobs):
    return verdicts_in("en", recorded_jobs)


@pytest.fixture(scope="module")
def chinese(recorded_jobs):
    return verdicts_in("zh", recorded_jobs)


def findings_of(found):
    return [f for report, _ in found.values() for f in (report["verdict"], *report["findings"])]


def test_every_verdict_is_as_recorded(english, chinese):
    for name, text in as_files(english, chinese).items():
        assert text.splitlines() == (RECORDED / name).read_text().splitlines()


def test_every_rule_is_listed_once():
    found = pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")
    values = (v for module in found for v in vars(importlib.import_module(module.name)).values())

    assert sorted(v.id for v in values if isinstance(v, Rule)) == sorted({r.id for r in EVERY_RULE})
    assert len({rule.id for rule in EVERY_RULE}) == len(EVERY_RULE)


def test_every_rule_has_a_recorded_verdict(english):
    assert {rule.id for rule in EVERY_RULE} - {f["rule"] for f in findings_of(english)} == set()


def test_the_manual_lists_the_rules_and_no_others():
    manual = (TESTS.parent / "docs/verdicts/rules.md").read_text()

    listed = re.findall(r"^\| `((?!engine)\w+\.\w+)`", manual, re.MULTILINE)

    assert listed == [rule.id for rule in EVERY_RULE]


def test_in_json_only_the_sentences_change(english, chinese):
    for ours, theirs in zip(findings_of(english), findings_of(chinese), strict=True):
        assert all(ours[key] == theirs[key] for key in ours.keys() - SENTENCES)
        assert re.search("[\u4e00-\u9fff]", theirs["summary"]), theirs["summary"]
        assert len(ours["evidence"]) == len(theirs["evidence"])
        quotes = [line for line in ours["evidence"] if re.match(r"job\.log:\d+: ", line)]
        assert set(quotes) <= set(theirs["evidence"])


def test_chinese_sentences_wrap_by_display_width(chinese):
    lines = [line for _, text in chinese.values() for line in text.splitlines()]

    assert max(width(line) for line in lines if line.endswith("。")) in range(90, 101)
    assert not [line for line in lines if re.match(r"\s*[\uff0c\u3002\uff1b\uff1a\uff09]", line)]
