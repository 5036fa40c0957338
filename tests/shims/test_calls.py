"""What each entry point records, on three ranks of the stand-in libraries."""

import sys

import pytest

import pytracer
from support.processes import JOBS
from support.stand_ins import TIMED, run_library_ranks

LIBRARIES = ["nccl", "hccl"]
FIELDS = ("seq", "op", "count_in", "count_out", "peer")
RING = [(1, "send", 3, 3, 2), (1, "recv", 3, 3, 0)]
RANK_1 = {
    "nccl": [
        (1, "all_reduce", 5, 5, None),
        (2, "reduce", 6, 6, 1),
        (3, "broadcast", 14, 14, 2),
        (4, "broadcast", 8, 8, 1),
        (5, "all_gather", 9, 27, None),
        (6, "reduce_scatter", 30, 10, None),
        (7, "all_to_all", 33, 33, None),
        (8, "gather", 12, 0, 0),
        (9, "scatter", 39, 13, 1),
        *RING,
        (10, "all_reduce", 1, 1, None),
    ],
    "hccl": [
        (1, "all_reduce", 5, 5, None),
        (2, "reduce", 6, 6, 1),
        (3, "broadcast", 7, 7, 2),
        (4, "all_gather", 9, 27, None),
        (5, "reduce_scatter", 30, 10, None),
        (6, "all_to_all", 33, 33, None),
        (7, "scatter", 39, 13, 1),
        (8, "all_gather", 2, 6, None),
        (9, "reduce_scatter", 6, 2, None),
        (10, "all_to_all", 12, 12, None),
        (11, "all_to_all", 12, 12, None),
        (12, "barrier", None, None, None),
        (1, "send", 4, 4, 2),
        (1, "recv", 4, 4, 0),
        *((2, *call[1:]) for call in RING),
        (13, "all_reduce", 1, 1, None),
    ],
}


def healthy_trace(library, scenario, traces, ranks=3, **options):
    command = [sys.executable, JOBS / "library_calls.py", library, scenario]
    assert run_library_ranks(command, traces, ranks=ranks, env=TIMED, **options) == ""
    report = pytracer.analyze(traces)
    assert report.verdict.kind == "healthy", report
    return pytracer.load(traces)


def members_by_count(trace):
    """For each count that the job used, the members of the communicators that carried it."""
    members = {}
    for rank, process in trace.ranks.items():
        calls = process.calls()
        for call in map(calls.row, range(len(calls))):
            if str(call.op) == "all_reduce":
                group = process.groups[call.group]
                members.setdefault(call.count_in, {}).setdefault(group.key, group.ranks)
                assert not group.ranks or group.ranks[group.index] == rank
    return {count: list(groups.values()) for count, groups in members.items()}


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_collective_is_recorded_once_with_its_arguments(tmp_path, library):
    rows = healthy_trace(library, f"{library}_collectives", tmp_path).collectives.to_pylist()

    own = [row for row in rows if row["rank"] == 1]
    assert [tuple(row[field] for field in FIELDS) for row in own] == RANK_1[library]
    assert (own[0]["layer"], own[0]["dtype"], own[0]["reduce_op"]) == (library, "float16", "max")
    last_positions = {row["rank"]: row["seq"] for row in rows}
    assert set(last_positions.values()) == {own[-1]["seq"]}
    if library == "hccl":
        uneven = [row["splits"] for row in own if row["splits"]]
        assert uneven == [[1, 2, 3]] * 2 + [[3, 4, 5, 1, 4, 7]] * 2


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_communicator_has_one_identity_and_global_members(tmp_path, library):
    members = members_by_count(healthy_trace(library, f"{library}_communicators", tmp_path))

    made_alike = {1: [(0, 1, 2)], 2: [(2, 1, 0)], 3: [(0, 1, 2)], 4: [(2, 0)], 5: [(1, 2)]}
    assert {count: members[count] for count in made_alike} == made_alike
    assert members[6] == ([(0, 2)] if library == "nccl" else [(0, 1, 2)])
    assert members[7][0] == ((0, 2, 1) if library == "nccl" else (0, 1, 2))


def test_non_blocking_communicators_are_followed_through_their_polls(tmp_path):
    trace = healthy_trace("nccl", "non_blocking", tmp_path)

    assert members_by_count(trace) == {1: [(0, 1, 2)], 2: [(2, 1, 0)]}
    assert trace.collectives["error"].null_count == len(trace.collectives) == 12
    assert trace.collectives["device_ended_ns"].null_count == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_one_process_with_several_devices_is_timed_on_each(tmp_path, library):
    table = healthy_trace(library, "many_devices", tmp_path, ranks=1).collectives

    assert table["seq"].to_pylist() == [1, 1, 1]
    assert table["device_ended_ns"].null_count == 0


def test_a_communicator_made_before_activation_is_recorded_but_not_compared(tmp_path):
    trace = healthy_trace("nccl", "late_start", tmp_path, preload=False)

    assert trace.collectives["rank"].to_pylist() == [0, 1, 1, 2, 2]
    assert "made before tracing began" in str(pytracer.analyze(tmp_path))
