"""A verdict reads little of a long job, and is the one that reading all of it gives."""

import random
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pytracer
from pytracer.analysis.model import Job
from pytracer.api import diagnose_trace
from pytracer.collector import trim
from pytracer.collector.trace_file import TraceFile
from pytracer.ingest.sources import load_attempts
from pytracer.trace import stored
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event, Header
from pytracer.trace.read import read_file
from pytracer.trace.trace import Trace
from pytracer.trace.vocabulary import Op
from pytracer.trace.write import encode_batch, encode_prelude, write_process
from support.large_job import call_rows, write_large_job
from support.long_job import collect, in_batches, write_job_that_was_slow_at_first, write_long_job
from support.processes import PYTRACER, run
from support.recorded import TRACED_JOBS
from support.synthetic import Rank

PLAIN_FAULTS = ["none", "size", "skip", "extra", "harmless then size", "lost then size", "stall"]
FAULTS = [*PLAIN_FAULTS, "message", "split"]


def random_job(chance, fault, steps, plain=False):
    ranks = [Rank(rank, 4, run="long") for rank in range(4)]
    odd, when = chance.choice(ranks), chance.randrange(steps // 2, steps)
    when = chance.choice([when, chance.randrange(2, steps), steps - 1])
    for own in ranks:
        for first in (0, 2):
            own.join(f"pair{first}", [first, first + 1])
        for step in range(steps):
            strikes = fault if own is odd and step == when else ""
            early = own is odd and step == when // 2
            own.call(count=64, line=10, label=5 if early and fault.startswith("harmless") else 0)
            if early and fault.startswith("lost"):
                own.update(-1, op=Op.SPAN, group=-1)
            own.call(
                count=33 if strikes.endswith("size") else 32, group=f"pair{own.rank & 2}", line=11
            )
            for _ in range({"skip": 0, "extra": 2}.get(strikes, 1)):
                own.call(count=64, line=12)
            if not plain:
                op = Op.RECV if own.rank % 2 else Op.SEND
                own.call(
                    op,
                    8 if strikes != "message" else 4 + 8 * (op == Op.SEND),
                    peer=own.rank ^ 1,
                    line=13,
                )
                splits = (2, 1, 1, 0, 1, 1, 1, 1) if strikes == "split" else (1,) * 8
                own.call(Op.ALL_TO_ALL, 4, line=14, splits=splits)
            own.step()
        if fault == "none" or (fault == "stall" and own is odd):
            own.exit()
        else:
            own.block(Op.BARRIER, 0, line=20)
            own.pass_time(100)
    return [own.process() for own in ranks]


def verdict_of(trace):
    report = diagnose_trace(trace).report
    assert not any(finding.internal_error for finding in report.findings), report
    return report.verdict.to_dict()


@pytest.fixture
def blocks_read(monkeypatch):
    read, decode = [], stored.decode_block
    monkeypatch.setattr(stored, "decode_block", lambda *args: read.append(args) or decode(*args))
    return read


@pytest.mark.parametrize("seed", range(2 * len(FAULTS)))
def test_the_verdict_is_that_of_a_full_read(tmp_path, short_files, seed):
    chance, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    processes = random_job(chance, fault, 700, plain=fault in ("skip", "extra"))
    for process in processes:
        collect(tmp_path, process, chance.randrange(20, 90))

    (trace,) = load_attempts([tmp_path])

    assert all(len(process.storage.blocks) > 5 for process in trace.processes)
    expected = verdict_of(Trace(processes))
    assert verdict_of(trace) == expected
    assert (expected["kind"] == "healthy") == (fault == "none")
    assert trace.collectives == Trace(processes).collectives


@pytest.mark.parametrize("seed", range(len(PLAIN_FAULTS)))
def test_so_it_is_for_a_long_file_without_an_archive(tmp_path, seed):
    processes = random_job(random.Random(seed), PLAIN_FAULTS[seed], 2000, plain=True)
    for process in processes:
        batches = (encode_batch(part, []) for part in in_batches(process.calls(), 12))
        start = encode_prelude(process.header) + encode_batch(Calls.of(()), process.events)
        (tmp_path / f"{process.rank}.arrow").write_bytes(start + b"".join(batches))

    (trace,) = load_attempts([tmp_path])

    assert all(len(p.calls(())) < len(p.calls()) * 0.7 for p in trace.processes)
    assert verdict_of(trace) == verdict_of(Trace(processes))


def test_real_jobs_keep_their_verdicts_and_causes(recorded_jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(trim, "_WINDOW_BYTES", 5000)
    monkeypatch.setattr(trim, "_GROWTH_BYTES", 1)
    causes = 0
    for name in TRACED_JOBS:
        whole = load_attempts([recorded_jobs / name])[-1]
        if not all(process.sees.life and not process.cut_off for process in whole.processes):
            continue
        for process in whole.processes:
            collect(tmp_path / name, process, 4)

        short = load_attempts([tmp_path / name])[-1]

        expected = verdict_of(Trace(whole.processes))
        assert verdict_of(short) == expected, name
        causes += bool(expected["cause"] and any(p.storage.past for p in short.processes))
    assert causes


def test_a_job_whose_past_agrees_is_aligned_without_reading_it(tmp_path, short_files, blocks_read):
    for process in random_job(random.Random(1), "stall", 700):
        collect(tmp_path, process, 50 + process.rank)

    job = Job(load_attempts([tmp_path])[0])

    assert not blocks_read
    assert sorted(state.calls for state in job.ranks.values()) == [3500, 3501, 3501, 3501]


def test_an_early_divergence_is_read_only_around_its_place(tmp_path, blocks_read):
    write_long_job(tmp_path / "traces", 16, 1200, culprit=5, wrong_at=9000)
    blocks = len(read_file(tmp_path / "traces/rank0.arrow").process.storage.blocks)

    verdict = pytracer.analyze(tmp_path / "traces").verdict

    assert (verdict.culprits, verdict.seq) == ((5,), 9000)
    assert len(blocks_read) < 16 * blocks / 3


def test_missing_archives_never_make_a_job_healthy(tmp_path, short_files):
    ranks = [Rank(rank, 3, run="long") for rank in range(3)]
    for own in ranks:
        for index in range(2000):
            own.call(count=9 if (own.rank, index) == (1, 700) else 8)
        own.exit()
        collect(tmp_path / "traces", own.process(), 50)
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        archive.add(tmp_path / "traces", "traces")
    for path in tmp_path.glob("traces/past*"):
        path.write_bytes(path.read_bytes()[:3000])

    report = pytracer.analyze(tmp_path / "traces")

    assert report.verdict.kind == "inconclusive" and "which holds older calls" in str(report)
    assert pytracer.analyze(tmp_path / "all.tar").verdict.seq == 701


def test_a_file_that_is_trimmed_between_two_reads_is_read_as_it_then_is(tmp_path, short_files):
    rank = Rank(0, 1)
    for _ in range(1500):
        rank.call()
    calls = rank.process().calls()
    file = collect(tmp_path, Rank(0, 1).process(), 1)
    file.append(calls.between(0, 100), [])
    process = read_file(file.path).process

    for part in in_batches(calls.between(100, 1500), 100):
        file.append(part, [])

    assert process.calls()["seq"].tolist() == list(range(1, 1501))
    assert sum(len(pa.ipc.open_stream(p).read_all()) for p in tmp_path.iterdir()) >= 1500


def test_a_file_is_told_from_a_later_one_with_the_same_inode(tmp_path):
    rank = Rank(0, 1)
    rank.call()
    write_process(path := tmp_path / "trace", rank.process())
    process = read_file(path).process

    rank.call()
    write_process(tmp_path / "later", rank.process())
    path.write_bytes((tmp_path / "later").read_bytes())

    assert process.calls()["seq"].tolist() == [1, 2]


def test_stragglers_and_exports_cover_all_history(tmp_path, short_files):
    write_job_that_was_slow_at_first(tmp_path / "traces")

    report = pytracer.analyze(tmp_path / "traces")
    run([*PYTRACER, "export", "traces", "--format=parquet", "-o", "out.parquet"], cwd=tmp_path)

    assert [(f.kind, f.culprits) for f in report.findings] == [("straggler", (2,))]
    assert pq.read_table(tmp_path / "out.parquet") == pytracer.load(tmp_path / "traces").collectives


def test_ray_that_is_not_installed_gets_one_line(tmp_path):
    done = run([*PYTRACER, "analyze", tmp_path, "--ray"])

    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "[ray]" in done.stderr


def test_the_members_of_a_wide_group_share_one_copy_of_its_ranks(tmp_path):
    write_large_job(tmp_path, 640, 6, several_groups=True, batches=1)

    ranks = pytracer.load(tmp_path).ranks
    first, second = (ranks[rank].named("group")[2] for rank in (0, 8))

    assert (
        first.data["ranks"].startswith("0, 8, 16") and first.data["ranks"] is second.data["ranks"]
    )


def test_a_verdict_decodes_few_of_the_phases_that_every_rank_has_of_every_group(
    tmp_path, monkeypatch
):
    write_large_job(tmp_path, 256, 12, 100, several_groups=True, batches=1, on_gpus=True)
    decoded, decode = [], Event.decoded
    monkeypatch.setattr(Event, "decoded", lambda e, kind: decoded.append(e.name) or decode(e, kind))

    verdict = pytracer.analyze(tmp_path).verdict

    assert (verdict.kind, verdict.culprits) == ("mismatch", (100,))
    assert len(pytracer.load(tmp_path).ranks[0].named("phase")) > 30
    assert 256 <= decoded.count("phase") < 256 * 10


def test_files_replaced_after_their_outlines_were_read_give_the_same_verdict(tmp_path):
    write_large_job(tmp_path, 40, 30, 17, batches=2)
    (trace,) = load_attempts([tmp_path])
    for process in trace.processes[::3]:
        write_process(Path(process.source), process)

    assert verdict_of(trace)["culprits"] == [17]


@pytest.mark.parametrize(("milliseconds", "trims"), [(1, 3), (50, 7)])
def test_a_rank_that_calls_very_often_is_trimmed_less_often(tmp_path, milliseconds, trims):
    file = TraceFile(tmp_path, Header("trace", "node", 1))
    for part in np.array_split(call_rows(60_000, 1, False, milliseconds), 120):
        file.append(Calls(part), [])

    process = read_file(file.path).process
    assert (len(process.storage.blocks), len(process.calls())) == (trims, 60_000)
