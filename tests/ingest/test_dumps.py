"""Flight Recorder dumps, written here as NCCL would write them."""

import gzip
import json
import pickle
import random

import pytest

import pytracer
from pytracer.common.errors import PytracerError
from support.logs import analyze, gist, timeout
from support.processes import PYTRACER, run

FRAMES = [
    {"name": "all_reduce", "filename": "/lib/site-packages/torch/distributed/c10d.py", "line": 9},
    {"name": "step", "filename": "/job/train.py", "line": 88},
]


def entry(seq, title="all_reduce", done=True, size=512, group=("0", "default_pg"), **changes):
    return {
        "frames": FRAMES,
        "record_id": seq - 1,
        "pg_id": 0,
        "process_group": group,
        "collective_seq_id": seq,
        "p2p_seq_id": 0,
        "profiling_name": f"nccl:{title}",
        "time_created_ns": 1_700_000_000_000_000_000 + seq,
        "duration_ms": 0.25,
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "output_sizes": [[size]],
        "output_dtypes": ["Float"],
        "state": "completed" if done else "scheduled",
        "time_discovered_completed_ns": None,
        "retired": done,
        **changes,
    }


def dump(entries, ranks=4, **groups):
    listed = {"0": range(ranks), **groups}
    config = {name: {"name": name, "desc": "", "ranks": str(list(r))} for name, r in listed.items()}
    return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}


def mismatch(culprit=2):
    sizes = [1024 if rank == culprit else 512 for rank in range(4)]
    return [dump([entry(1), entry(2), entry(3, done=False, size=size)]) for size in sizes]


def write(directory, dumps, name="trace_{rank}", encode=pickle.dumps):
    for rank, contents in enumerate(dumps):
        path = directory / name.format(rank=rank, pid=50_000 - rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(contents))
    return directory


ENCODINGS = {
    **{f"protocol {n}": lambda d, n=n: pickle.dumps(d, n) for n in (2, 3, 4, 5)},
    "json": lambda d: json.dumps(d).encode(),
    "indented utf-16 json": lambda d: json.dumps(d, indent=2, sort_keys=True).encode("utf-16"),
    "gzip": lambda d: gzip.compress(pickle.dumps(d)),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_verdict_and_the_call_site(tmp_path, encoding):
    report = analyze(write(tmp_path, mismatch(), encode=ENCODINGS[encoding]))

    assert gist(report) == ("mismatch", (2,), (), 3)
    assert "train.py:88" in str(report)
    assert "1,024 x float32" in str(report)


@pytest.mark.parametrize(
    "name",
    ["{rank}", "nccl_trace_rank_{rank}", "job77-r{rank}.2025.pkl", "node{rank}/dump", "{rank}.log"],
)
def test_the_rank_comes_from_whichever_number_in_the_path_varies(tmp_path, name):
    assert gist(analyze(write(tmp_path, mismatch(1), name))) == ("mismatch", (1,), (), 3)


def test_nobody_is_accused_when_the_names_do_not_give_the_ranks(tmp_path):
    report = analyze(write(tmp_path, mismatch(1), "dump-{pid}"))

    assert (report.verdict.kind, report.verdict.culprits) == ("mismatch", ())
    assert "numbered in order" in " ".join(str(report).split())


def test_the_bare_lists_of_the_first_releases_are_read(tmp_path):
    def old(new):
        kept = ("frames", "pg_id", "profiling_name", "input_sizes", "output_sizes", "state")
        return {"seq_id": new["collective_seq_id"], **{key: new[key] for key in kept}}

    report = analyze(write(tmp_path, [[old(e) for e in d["entries"]] for d in mismatch()]))

    assert gist(report) == ("mismatch", (2,), (), 3)


def test_a_rank_that_stopped_short_is_missing(tmp_path):
    dumps = [dump([entry(1), entry(2, done=False)][: 1 if r == 3 else 2]) for r in range(4)]

    assert gist(analyze(write(tmp_path, dumps))) == ("missing_rank", (3,), (), 2)


@pytest.mark.parametrize(
    ("last", "kind"), [("barrier", "missing_rank"), ("all_reduce", "stuck_collective")]
)
def test_on_gloo_only_a_barrier_shows_that_earlier_calls_have_ended(tmp_path, last, kind):
    def calls(*ended):
        titles = "all_reduce", last, "all_reduce"
        pairs = enumerate(zip(titles, ended, strict=False), 1)
        return dump([entry(n, done=end, profiling_name=f"gloo:{op}") for n, (op, end) in pairs])

    dumps = [calls(False, True) if rank == 2 else calls(True, True, False) for rank in range(4)]

    assert analyze(write(tmp_path, dumps)).verdict.kind == kind


def up_to_a_barrier(backend, last, ended):
    titles = ("all_reduce", "broadcast", "barrier")[:last]
    calls = enumerate((f"{backend}:{title}" for title in titles), 1)
    return [entry(seq, done=ended or seq < last, profiling_name=name) for seq, name in calls]


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize("in_the_barrier", [1, 5])
def test_a_rank_is_not_missing_while_a_peer_is_stuck_in_its_last_call(
    tmp_path, backend, in_the_barrier
):
    places = [(2, False), (2, True), *[(3, False)] * in_the_barrier]

    write(tmp_path, [dump(up_to_a_barrier(backend, *place), len(places)) for place in places])

    report = analyze(tmp_path)
    assert gist(report) == ("stuck_collective", (), (), 2)
    assert not any(finding.culprits for finding in report.findings)


def test_a_rank_whose_last_call_the_missing_rank_never_issued_is_not_accused_with_it(tmp_path):
    places = [(1, True), (2, True), *[(3, False)] * 6]

    write(tmp_path, [dump(up_to_a_barrier("gloo", *place), len(places)) for place in places])

    assert gist(analyze(tmp_path)) == ("missing_rank", (0,), (), 3)


def test_nor_is_it_accused_if_that_call_is_in_another_group(tmp_path):
    def of_pair(*calls):
        pair = [entry(n, group=("7", ""), profiling_name=f"gloo:{op}") for n, op in calls]
        later = [e | {"time_created_ns": e["time_created_ns"] + 9} for e in pair]
        return dump([*up_to_a_barrier("gloo", 2, True), *later])

    waiting = dump(up_to_a_barrier("gloo", 3, False))
    pair = [of_pair((1, "barrier")), of_pair((1, "barrier"), (2, "broadcast"))]

    assert gist(analyze(write(tmp_path, [*pair, waiting, waiting]))) == (
        "missing_rank",
        (0,),
        (),
        3,
    )


@pytest.mark.parametrize(("op", "has_root"), [("broadcast", True), ("all_reduce", False)])
def test_a_stuck_call_may_have_roots_that_differ_since_dumps_hold_none(tmp_path, op, has_root):
    verdict = analyze(write(tmp_path, [dump([entry(1), entry(2, op, False)])] * 4)).verdict

    assert verdict.kind == "stuck_collective"
    assert ("same src or dst" in verdict.next_steps[0]) == has_root


def test_a_rank_without_a_dump_is_only_a_suspect(tmp_path):
    dumps = [dump([entry(1), entry(2, done=False)])] * 3

    assert gist(analyze(write(tmp_path, dumps))) == ("inconclusive", (), (3,), 2)


def test_a_rank_that_did_not_record_is_not_taken_to_have_made_no_call(tmp_path):
    status = {"0": {"last_enqueued_collective": "2", "last_completed_collective": "1"}}
    dumps = [dump([entry(1), entry(2, done=False)])] * 3 + [dump([]) | {"pg_status": status}]

    assert analyze(write(tmp_path, dumps)).verdict.culprits == ()


def test_buffers_that_wrapped_at_different_places_agree(tmp_path):
    dumps = [dump([entry(seq) for seq in range(10 + rank, 20)]) for rank in range(4)]

    assert analyze(write(tmp_path, dumps)).verdict.kind == "healthy"


def test_a_batch_of_messages_takes_the_state_of_the_entry_that_closes_it(tmp_path):
    def ring(rank):
        titles = (f"send {rank}->{(rank + 1) % 4}", f"recv {rank}<-{(rank - 1) % 4}", "coalesced")
        batch = [entry(1, title, title == "coalesced", p2p_seq_id=1) for title in titles]
        return dump([entry(1), *batch, entry(2)])

    write(tmp_path, map(ring, range(4)))

    assert analyze(tmp_path).verdict.kind == "healthy"
    ops = pytracer.load(tmp_path).collectives["op"].to_pylist()
    assert ops[:4] == ["all_reduce", "send", "recv", "all_reduce"]


def test_a_coalesced_block_is_one_position(tmp_path):
    block = [entry(1, "broadcast", False, 8), entry(1, "broadcast", False), entry(1, "coalesced")]

    write(tmp_path, [dump([*block, entry(2)])] * 4)

    assert analyze(tmp_path).verdict.kind == "healthy"
    assert pytracer.load(tmp_path).collectives["op"].to_pylist()[:2] == ["coalesced", "all_reduce"]


def test_a_wait_is_followed_through_another_group(tmp_path):
    held = dump([entry(1), entry(2, done=False)])
    in_pair = dump([entry(1), entry(1, done=False, group=("7", "tp"))], **{"7": (2, 3)})
    idle = dump([entry(1)], **{"7": (2, 3)})

    report = analyze(write(tmp_path, [held, held, in_pair, idle]))

    assert (report.verdict.kind, report.verdict.culprits) == ("missing_rank", (3,))


def test_a_rank_that_never_saw_calls_end_which_its_peers_finished_is_a_suspect(tmp_path):
    def seen_through(last):
        return dump([entry(seq, done=seq <= last) for seq in range(1, 7)])

    report = analyze(write(tmp_path, [seen_through(2 if rank == 1 else 5) for rank in range(4)]))

    assert gist(report) == ("stuck_collective", (), (1,), 3)


@pytest.mark.parametrize(("last_received", "kind"), [(10, "healthy"), (11, "mismatch")])
def test_an_all_to_all_may_be_uneven_but_its_totals_must_agree(tmp_path, last_received, kind):
    counts = zip((10, 20, 30, 40), (40, 30, 20, last_received), strict=True)
    calls = [entry(1, "all_to_all", size=sent, output_sizes=[[got]]) for sent, got in counts]

    verdict = analyze(write(tmp_path, [dump([call]) for call in calls])).verdict

    assert (verdict.kind, verdict.culprits) == (kind, ())


def test_a_log_beside_the_dumps_speaks_for_a_rank_without_one(tmp_path):
    write(tmp_path, mismatch(3)[:3])
    (tmp_path / "job.log").write_text(timeout(3, seq=3, op="BROADCAST"))

    assert gist(analyze(tmp_path)) == ("mismatch", (3,), (), 3)


def test_exported_dumps_give_the_same_verdict(tmp_path):
    dumps = write(tmp_path / "dumps", mismatch())

    done = run([*PYTRACER, "export", dumps, "--format", "arrow", "-o", tmp_path / "traces"])

    assert done.returncode == 0, done.stderr
    assert analyze(tmp_path / "traces").to_dict() == analyze(dumps).to_dict()


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_that_calls_a_function_is_refused(tmp_path, protocol):
    marker = tmp_path / "ran"

    class Opens:
        def __reduce__(self):
            return open, (str(marker), "w")

    (tmp_path / "trace_0").write_bytes(pickle.dumps(dump([Opens()]), protocol))

    with pytest.raises(PytracerError, match="would run code"):
        analyze(tmp_path / "trace_0")
    assert not marker.exists()


def vast_by_reference():
    shapes = [[1] * 3000] * 3000
    return pickle.dumps(dump([entry(1, input_sizes=shapes)] * 3000))


def circular():
    entries = []
    entries.append(entries)
    return pickle.dumps(dump(entries))


DAMAGED = {
    "cut off": lambda: pickle.dumps(mismatch()[0])[:-40],
    "cut-off json": lambda: json.dumps(mismatch()[0]).encode()[:-40],
    "a huge memo index": lambda: b"\x80\x02\x8c\x09pg_configr\xff\xff\xff\x7f.",
    "a huge string": lambda: b"\x80\x02X\xff\xff\xff\xffpg_config.",
    "deep json": lambda: b'{"pg_config":' + b"[" * 100_000,
    "vast by reference": vast_by_reference,
    "circular": circular,
    "a number too large": lambda: pickle.dumps(dump([entry(1 << 70)])),
    "a wrong type": lambda: pickle.dumps(dump([entry(1, input_sizes="512")])),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_dump_gets_a_clear_message(tmp_path, damage):
    (tmp_path / "trace_0").write_bytes(DAMAGED[damage]())

    with pytest.raises(PytracerError, match="trace_0 is a damaged or cut-off Flight Recorder dump"):
        analyze(tmp_path)


def test_one_damaged_dump_does_not_hide_the_others(tmp_path):
    write(tmp_path, mismatch())
    (tmp_path / "trace_0").write_bytes(DAMAGED["cut off"]())

    report = analyze(tmp_path)

    assert (report.verdict.kind, report.verdict.culprits) == ("mismatch", ())
    assert "trace_0 is a damaged" in " ".join(str(report).split())


@pytest.mark.parametrize("encoding", ["protocol 2", "json"])
def test_dumps_with_random_damage_never_raise(tmp_path, encoding):
    chance = random.Random(5)
    write(tmp_path, mismatch(), encode=ENCODINGS[encoding])
    whole = (tmp_path / "trace_1").read_bytes()
    kinds = set()

    for _ in range(150):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.choice([*b"0-9(e]h", 0, 128, 255])
        (tmp_path / "trace_1").write_bytes(damaged)
        kinds.add(analyze(tmp_path).verdict.kind)

    assert "mismatch" in kinds
    assert "healthy" not in kinds
