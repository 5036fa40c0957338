"""Damaged, foreign and mixed inputs."""

import json
import random
import shutil

import pyarrow as pa
import pytest

import pytracer
from pytracer.trace.calls import Call, Calls
from pytracer.trace.process import Event, Header
from pytracer.trace.read import read_file
from pytracer.trace.schema import HEADER_KEY
from pytracer.trace.vocabulary import Op
from pytracer.trace.write import SCHEMA, encode_batch, encode_prelude
from support.synthetic import EPOCH, Rank, world, write

HOUR = 3600 * 10**9


def mismatched(size=5, culprit=2, **options):
    ranks = world(size, **options)
    for rank in ranks:
        rank.call(count=16 if rank.rank == culprit else 8)
        rank.exit()
    return ranks


def healthy(size=5, **options):
    return mismatched(size, None, **options)


def foreign_arrow(path):
    with pa.ipc.new_stream(path, pa.schema([("x", pa.int8())])):
        pass


def from_the_future(path):
    header = {"format": 99, "origin": "trace", "host": "", "pid": 0, "started_ns": 0, "run": ""}
    with pa.ipc.new_stream(path, SCHEMA.with_metadata({HEADER_KEY: json.dumps(header)})):
        pass


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "is cut off"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "is cut off"),
        (lambda path: path.write_bytes(b"\x89PNG\r\n" * 99), "is not a trace"),
        (foreign_arrow, "not a pytracer trace"),
        (from_the_future, "upgrade pytracer"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_is_analysed(tmp_path, damage, words):
    paths = write(tmp_path, mismatched())
    damage(paths[4])

    report = pytracer.analyze(tmp_path)

    assert (report.verdict.kind, report.verdict.culprits) == ("mismatch", (2,))
    lines = [line for finding in report.findings for line in finding.evidence]
    assert any(str(paths[4]) in line and words in line for line in lines), report


@pytest.mark.parametrize("seed", range(20))
def test_random_damage_never_gives_a_traceback(tmp_path, seed):
    rng = random.Random(seed)
    path = write(tmp_path, mismatched())[rng.randrange(5)]
    whole = path.read_bytes()
    for _ in range(15):
        damaged = bytearray(whole)
        for _ in range(rng.choice([1, 4, 20])):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(damaged)

        assert str(pytracer.analyze(tmp_path))


@pytest.mark.parametrize("seed", range(10))
def test_the_reader_agrees_with_pyarrow_on_rows_rewritten_in_any_order(tmp_path, seed):
    rng = random.Random(seed)
    data = encode_prelude(Header())
    for number in range(rng.randrange(1, 30)):
        ids = [*rng.sample(range(1, 200), rng.randrange(4)), *range(5 * number + 1, 5 * number + 7)]
        calls = Calls.of(
            Call(
                call=id_,
                seq=rng.getrandbits(62),
                tag=rng.getrandbits(31),
                flags=rng.getrandbits(15),
                op=rng.choice(list(Op)),
                splits=tuple(range(rng.choice([0, 0, seed]))),
            )
            for id_ in ids[: rng.randrange(12)]
        )
        events = [Event("warning", number, {"text": "é" * n}) for n in range(rng.randrange(3))]
        data += encode_batch(calls, events)
    (tmp_path / "trace").write_bytes(data)
    rows = pa.ipc.open_stream(data).read_all().to_pylist()
    latest = {row["call"]: row for row in rows if row["event"] is None}

    process = read_file(tmp_path / "trace").process

    calls = process.calls()
    read = [calls.row(index) for index in range(len(calls))]
    assert [(c.call, c.seq, c.tag, c.flags, str(c.op), list(c.splits)) for c in read] == [
        tuple(latest[id_][name] for name in ("call", "seq", "tag", "flags", "op", "splits"))
        for id_ in sorted(latest)
    ]
    assert [(event.name, event.time_ns, event.json) for event in process.events] == [
        (row["event"], row["issued_ns"], row["detail"]) for row in rows if row["event"]
    ]


def test_events_are_found_wherever_another_program_puts_them(tmp_path):
    ranks = world(2)
    ranks[1].raises("ValueError: bad sample")
    path = write(tmp_path, ranks)[1]
    table = pa.ipc.open_stream(path.read_bytes()).read_all()
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table.sort_by("issued_ns").combine_chunks())

    assert pytracer.analyze(tmp_path).verdict.culprits == (1,)


def test_a_file_that_was_copied_twice_counts_once(tmp_path):
    write(tmp_path / "a", mismatched())
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    trace = pytracer.load(tmp_path)

    assert (len(trace.processes), trace.others) == (5, [])


def test_runs_are_told_apart_by_id_even_when_they_overlap(tmp_path):
    write(tmp_path, mismatched(run="first"))
    write(tmp_path, healthy(run="second", start_ns=EPOCH + 1))

    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"
    assert "first" in str(pytracer.analyze(tmp_path))
    assert pytracer.analyze(tmp_path, run="first").verdict.culprits == (2,)
    with pytest.raises(pytracer.PytracerError, match="there are: first, second"):
        pytracer.analyze(tmp_path, run="third")


def test_runs_without_ids_are_told_apart_by_time(tmp_path):
    write(tmp_path, mismatched())
    write(tmp_path, healthy(start_ns=EPOCH + HOUR))

    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"
    (earlier,) = pytracer.load(tmp_path).others
    assert pytracer.analyze(tmp_path, run=earlier).verdict.culprits == (2,)


def test_the_last_faulty_attempt_of_a_restarted_job_is_reported(tmp_path):
    write(tmp_path, mismatched(culprit=1, run="job"))
    write(tmp_path, mismatched(culprit=3, run="job", start_ns=EPOCH + HOUR))
    write(tmp_path, healthy(run="job", start_ns=EPOCH + 2 * HOUR))

    assert pytracer.analyze(tmp_path).verdict.culprits == (3,)
    assert pytracer.load(tmp_path).others == ["job/1", "job/3"]
    assert pytracer.analyze(tmp_path, run="job/1").verdict.culprits == (1,)
    assert "Its latest attempt, job/3, is healthy." in str(pytracer.analyze(tmp_path))
    assert "restarted" not in str(pytracer.analyze(tmp_path, run="job/1"))


def test_two_worlds_that_live_at_once_are_not_mixed(tmp_path):
    for store, count in (("29500", 8), ("29501", 16)):
        for index in range(3):
            starts_first = (index % 2 == 0) == (store == "29500")
            rank = Rank(index, 3, start_ns=EPOCH + 10 * index + (not starts_first), store=store)
            rank.call(count=count)
            rank.exit()
            write(tmp_path, [rank])

    assert pytracer.analyze(tmp_path).verdict.kind == "healthy"
    assert len(pytracer.load(tmp_path).others) == 1


def test_ranks_of_one_communicator_form_one_run_though_their_lives_do_not_overlap(tmp_path):
    for index in range(4):
        rank = Rank(index, 4, start_ns=EPOCH + index * HOUR)
        rank.join("unique id", range(4), layer="nccl")
        rank.call(count=16 if index == 2 else 8, group="unique id")
        rank.exit()
        write(tmp_path, [rank])

    assert pytracer.analyze(tmp_path).verdict.culprits == (2,)


@pytest.mark.parametrize(
    ("seen", "kind"), [(1, "inconclusive"), (3, "inconclusive"), (4, "healthy")]
)
def test_a_small_part_of_a_world_is_not_enough_for_health(tmp_path, seen, kind):
    write(tmp_path, healthy(8)[:seen])

    assert pytracer.analyze(tmp_path).verdict.kind == kind


def test_nodes_whose_clocks_are_an_hour_apart_form_one_run(tmp_path):
    write(tmp_path, mismatched(host="a")[:3])
    write(tmp_path, mismatched(host="b", start_ns=EPOCH + HOUR)[3:])

    assert pytracer.analyze(tmp_path).verdict.culprits == (2,)


@pytest.mark.parametrize("seed", range(20))
def test_events_with_values_of_the_wrong_type_spoil_only_their_own_file(tmp_path, seed):
    rng, ranks = random.Random(seed), mismatched()
    ranks[2].event("label", id=1, text="weight")
    ranks[2].event("error", call=1, text="timed out")
    for event in rng.sample(ranks[2].events, 2):
        if event.data:
            wrong = rng.choice([None, -1, "x", [], {}, [[1]], 10**30, 1.5])
            event.data[rng.choice(list(event.data))] = wrong
    write(tmp_path, ranks)

    assert pytracer.analyze(tmp_path).verdict.culprits in ((2,), ())
    assert {0, 1, 3} <= set(pytracer.load(tmp_path).collectives["rank"].to_pylist())
