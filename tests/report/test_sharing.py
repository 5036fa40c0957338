"""Reports that can be posted: `--markdown` and `--anonymize`."""

import base64
import json
import re
import shutil
import zlib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import pytracer
from pytracer.cli import main
from support.logs import root_cause, timeout, traceback
from support.synthetic import Rank, write

CASES = Path(__file__).parents[1] / "ingest" / "cases"
SECRETS = (
    *("dgx-berlin", "dgx_berlin", "corp.example", "198.51.100.23", "2001:db8::7", "mueller"),
    *("falcon", "Geheim", "Projekt", "项目", "head-node"),
)


@pytest.fixture
def analyze(capsys):
    def printed(*arguments):
        main(["analyze", *map(str, arguments)])
        return capsys.readouterr().out

    return printed


def whole_text(page):
    """With all that is packed in it, but for Plotly."""
    html = re.sub(r'<script id="plotly".*?</script>', "", page.read_text())
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])
    packed = [base64.b64decode(own.pop("packed")) for own in data["ranks"].values()]
    unpacked = [json.loads(zlib.decompress(own)) for own in packed]
    return html + json.dumps([data, unpacked], ensure_ascii=False)


def private_job(directory):
    ranks = [Rank(rank, 3, host=f"dgx-berlin-{rank}.corp.example") for rank in range(3)]
    files = "/home/mueller/falcon/train.py", "/mnt/Geheim Projekt/项目/data.py"
    for rank in ranks:
        frames = [[90 + n, file, 5, "main"] for n, file in enumerate(files)]
        frames.append([99, "/home/mueller/env/lib/python3.11/site-packages/torch/a.py", 1, "f"])
        rank.event("site", id=9, frames=[own[0] for own in frames], new_frames=frames)
        rank.event("process", environment={"MASTER_ADDR": "head-node"}, versions={"torch": "2.13"})
        rank.event("label", id=5, text="read /mnt/falcon/shard of mueller")
        rank.call(site=9, label=5)
        if rank.rank:
            index = rank.block(site=9)
            rank.pass_time(9)
            rank.fail(index, "Connection closed by peer [198.51.100.23]:4000, [2001:db8::7]:80")
        rank.event("snapshot", threads=[{"stack": [own[1:] for own in frames]}])
    ranks[0].raises("OSError: head-node denied mueller@dgx-berlin-0 'falcon/run1/model.pt'")
    return write(directory, ranks)


def private_log(directory):
    directory.mkdir()
    text = "dgx-berlin-3:771:802 [0] NCCL INFO NET/Socket : Using [0]eth0:198.51.100.23<0>\n"
    text += "dgx-berlin-3:771:802 [0] misc/socket.cc:49 NCCL WARN socketProgress: Connection "
    text += "closed by remote peer head-node.corp.example<4000>\n"
    text += traceback(1, "FileNotFoundError: /scratch/mueller/falcon/a.json").replace(
        "/work", "/home/mueller"
    )
    (directory / "job.log").write_text(
        text + root_cause(1, 1).replace("node01", "dgx-berlin-3") + timeout(0)
    )


@pytest.mark.parametrize("make", [private_job, private_log])
def test_no_original_is_left_anywhere(analyze, tmp_path, make):
    make(source := tmp_path / "falcon")
    page, plain = tmp_path / "page.html", tmp_path / "plain.html"
    forms = [[], ["--json"], ["--markdown"], ["--full-stacks"], ["--lang", "zh"], ["--lang", "en"]]

    outputs = [analyze(source, "--anonymize", *form) for form in forms]
    main(["view", str(source), "--anonymize", "-o", str(page)])

    assert "mueller" in analyze(source, "--html", plain) and "falcon" in whole_text(plain)
    for output in (*outputs, whole_text(page)):
        assert [secret for secret in SECRETS if secret in output] == []
    verdict = json.loads(outputs[1])["verdict"]
    assert (verdict["kind"], len(verdict["culprits"])) == ("rank_died", 1)
    assert verdict["summary"] in whole_text(page).replace("&#x27;", "'")  # the same aliases


def test_the_cause_keeps_its_line_and_loses_its_source(analyze, recorded_jobs, tmp_path, view):
    job = recorded_jobs / "skips-a-batch"
    cause = pytracer.analyze(job).verdict.cause

    hidden = json.loads(analyze(job, "--json", "--anonymize"))["verdict"]
    page = view(job, "--anonymize")

    assert (hidden["cause"]["line"], hidden["cause"]["source"]) == (cause.line, "")
    assert cause.source not in json.dumps(hidden) + page.inner_text("body")
    assert f"{Path(cause.file).name}:{cause.line}" in page.inner_text("#verdict .cause")


def test_no_folder_of_any_sample_log_is_left(analyze, tmp_path):
    for case in sorted(CASES.iterdir()):
        shutil.copy(case / "job.log", log := tmp_path / "job.log")

        output = analyze(log, "--anonymize")

        assert not re.findall(
            r"(?<![\w.>-])/(?:home|work|mnt|opt|data|scratch|root|tmp/)\S*", output
        )
        assert output.partition("\n")[0] == analyze(log).partition("\n")[0]


def test_markdown_keeps_the_jobs_text_as_text(analyze, tmp_path):
    hostile = "````` <img src=x> [a](//x) @someone #12 | *b*"
    ranks = [Rank(rank, 2, host="\n```\n# h") for rank in range(2)]
    for rank in ranks:
        rank.event("process", versions={"torch": f"2.{rank.rank}"})
        rank.call()
    ranks[0].raises(f"ValueError: {hostile}")
    write(tmp_path, ranks)

    tokens = MarkdownIt().parse(analyze(tmp_path, "--markdown"))

    prose = [token.content for token in tokens if token.type == "inline"]
    assert prose == ["pytracer: RANK DIED: rank 0 (proven)", "**Try**", "**Versions**"]
    verdict, _advice, versions = (token.content for token in tokens if token.type == "fence")
    assert hostile in " ".join(verdict.split())
    assert re.search(r"torch +2\.1 +rank 1", versions)
