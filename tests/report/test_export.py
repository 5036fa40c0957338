"""`pytracer export`, and how `view` and `export` treat their output."""

import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import pytracer
from pytracer.cli import main
from pytracer.trace.vocabulary import Flag
from support.browser import chromium
from support.paced_job import PacedJob
from support.synthetic import MILLISECOND, world, write
from support.trace_processor import query_trace

ROOT = Path(__file__).parents[2]
CASES = sorted((ROOT / "tests" / "ingest" / "cases").glob("*/job.log"))
MINUTE = 60 * 10**9


def export(source, format_, output):
    assert main(["export", str(source), "--format", format_, "-o", str(output)]) == 0
    return output


def slices(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


@pytest.fixture(scope="module")
def real_hang(launcher, tmp_path_factory):
    return launcher.run("faults/group_order.py", tmp_path_factory.mktemp("hang"), 2).directory


@pytest.fixture
def overlapping(tmp_path):
    """Async calls that overlap without nesting, and then one that never ends."""
    ranks = world(2, healthy_calls=0)
    for rank in ranks:
        for _ in range(6):
            index = rank.issue(flags=Flag.WATCHED | Flag.ASYNC)
            rank.update(index, done_ns=rank.now + 2 * MILLISECOND)
        rank.block()
        rank.pass_time(60)
    return write(tmp_path / "overlapping", ranks)[0].parent


def test_parquet_holds_the_table_that_load_gives(real_hang, tmp_path):
    table = pq.read_table(export(real_hang, "parquet", tmp_path / "calls.parquet"))

    assert len(table) == 16
    assert table.to_pylist() == pytracer.load(real_hang).collectives.to_pylist()


def test_the_queries_of_the_manual_run_in_duckdb(tmp_path, monkeypatch):
    job = PacedJob(4).train(10, extra={1: 40})
    for rank in job.ranks:
        rank.block(count=16 if rank.rank == 3 else 8)
    write(tmp_path / "traces", job.ranks)
    monkeypatch.chdir(tmp_path)
    export("traces", "parquet", "calls.parquet")
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "export.md").read_text(), re.S)

    disagreements, waiting = (duckdb.sql(q).fetchall() for q in queries if "calls.parquet" in q)

    assert disagreements == [
        ("0", 21, "all_reduce", 64, [3]),
        ("0", 21, "all_reduce", 32, [0, 1, 2]),
    ]
    assert waiting[0][0] == 1 and waiting[0][2] < waiting[1][2] / 3


def verdict_without_file_names(path):
    verdict = pytracer.analyze(path).to_dict()["verdict"]
    evidence = [line.partition("its stack is in ")[0] for line in verdict["evidence"]]
    return {**verdict, "evidence": evidence}


def test_an_arrow_export_gives_the_verdict_of_its_source(real_hang, tmp_path):
    for number, source in enumerate([real_hang, *CASES]):
        copy = export(source, "arrow", tmp_path / str(number))

        before, after = map(verdict_without_file_names, (source, copy))
        # The export holds one attempt, so it says nothing of a restart.
        assert before.pop("summary").endswith(after.pop("summary"))
        assert after == before, source


def test_a_cut_off_trace_is_still_cut_off_after_an_arrow_export(tmp_path):
    path = write(tmp_path / "traces", world(2))[1]
    with path.open("ab") as file:
        file.write(path.read_bytes()[:100])

    copy = export(tmp_path / "traces", "arrow", tmp_path / "copy")

    assert [process.cut_off for process in pytracer.load(copy).ranks.values()] == [False, True]


def test_perfetto_times_are_on_one_clock(tmp_path):
    write(tmp_path / "traces", PacedJob(4, ahead_ns={1: 3 * MINUTE}).train(5).end())

    found = slices(export(tmp_path / "traces", "perfetto", tmp_path / "trace.json"))

    assert Counter(event["cat"] for event in found) == {"calls": 40, "steps": 20}
    ends = [event["ts"] + event["dur"] for event in found if event["args"].get("seq") == 10]
    assert len(ends) == 4 and max(ends) - min(ends) < 200


def test_no_perfetto_track_has_slices_that_overlap(overlapping, tmp_path):
    found = slices(export(overlapping, "perfetto", tmp_path / "trace.json"))

    assert len(found) == 14
    for before, after in pairwise(sorted(found, key=lambda event: (event["tid"], event["ts"]))):
        assert before["tid"] != after["tid"] or before["ts"] + before["dur"] <= after["ts"]
    open_ = [event["dur"] for event in found if event["args"]["status"] == "unfinished"]
    assert open_ == [pytest.approx(60e6, rel=0.01)] * 2


@pytest.mark.slow
def test_the_trace_processor_of_perfetto_loads_every_slice(real_hang, overlapping, tmp_path):
    queries = (
        "select name line from stats where severity in ('error', 'data_loss') and value > 0",
        "select count(*) line from slice",
        "select process_name || '|' || name || '|' || extract_arg(arg_set_id, 'args.group') line "
        "from (select s.*, p.name process_name from slice s join thread_track t on t.id = track_id "
        "join thread using (utid) join process p using (upid)) "
        "where extract_arg(arg_set_id, 'args.status') = 'unfinished' and category = 'calls'",
    )
    with chromium() as browser:
        for source, ranks in ((overlapping, 2), (real_hang, 4)):
            path = export(source, "perfetto", tmp_path / "trace.json")

            errors, [count], unfinished = query_trace(browser, path, *queries)

            assert (errors, int(count), len(unfinished)) == ([], len(slices(path)), ranks)
    assert re.fullmatch(r"rank 2 \(.*\): deadlock\|all_reduce\|2", sorted(unfinished)[2])


def test_analyze_writes_the_same_page_as_view(real_hang, tmp_path, capsys):
    assert main(["view", str(real_hang), "-o", str(tmp_path / "new" / "view.html")]) == 0
    assert main(["analyze", str(real_hang), "--json", "--html", str(tmp_path / "a.html")]) == 1

    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "new" / "view.html").read_bytes()
    assert json.loads(capsys.readouterr().out)["verdict"]["culprits"] == [2]


def test_every_log_gives_a_page_and_a_table(tmp_path):
    for case in CASES:
        assert main(["view", str(case), "-o", str(tmp_path / "page.html")]) == 0

        kind = pytracer.analyze(case).verdict.kind.replace("_", " ").upper()
        assert f"<h1>{kind}" in (tmp_path / "page.html").read_text()
        table = pq.read_table(export(case, "parquet", tmp_path / "calls.parquet"))
        assert len(table) == len(pytracer.load(case).collectives)


@pytest.mark.parametrize(
    ("command", "output", "words"),
    [
        ("view", "job.log", "is an input"),
        ("view", "traces", "Is a directory"),
        ("view", "job.log/page.html", "cannot write"),
        ("export --format parquet", "traces/rank0.arrow", "is an input or a trace"),
        ("export --format perfetto", "trace.json", "holds no times"),
        ("export --format arrow", "traces", "already holds traces"),
        ("export --format arrow", "job.log", "is a file"),
    ],
)
def test_a_bad_output_is_refused_and_nothing_is_lost(command, output, words, tmp_path, capsys):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    write(tmp_path / "traces", world(1))[0].rename(tmp_path / "traces" / "rank0.arrow")
    log = tmp_path / "job.log"
    log.write_text("[rank0]: ValueError: no\n")
    before = contents()

    assert main([*command.split(), str(log), "-o", str(tmp_path / output)]) == 2

    assert words in capsys.readouterr().err
    assert contents() == before
