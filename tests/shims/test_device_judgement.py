"""Verdicts from device progress, on traces built by hand."""

import random

import pytest

from pytracer.trace.vocabulary import Flag, Op
from support.synthetic import MILLISECOND, report_of, world

SIZE = 8
GROUPS = {
    "all": range(SIZE),
    **{f"row{start}": range(start, start + 4) for start in (0, 4)},
    **{f"column{start}": (start, start + 4) for start in range(4)},
}


def on_devices(backend="nccl"):
    ranks = world(SIZE, healthy_calls=0)
    for rank in ranks:
        for name, members in GROUPS.items():
            rank.join(name, members, backend=backend)
    return ranks


def play(seed, stuck=None, host_stops=False):
    """One stream for each rank, and hosts that have queued any distance ahead of it."""
    chance, ranks = random.Random(seed), on_devices()
    program = [*chance.choices(list(GROUPS), k=120), "all"]
    trouble = chance.choice([n for n, g in enumerate(program) if stuck in (None, *GROUPS[g])])
    ahead, queued_when_held = [chance.randrange(1, 60) for _ in ranks], {}
    for position, name in enumerate(program):
        if stuck is not None and position == trouble:
            queued_when_held[stuck] = ahead[stuck] if host_stops else 0
        free = [ranks[r] for r in GROUPS[name] if r not in queued_when_held]
        for rank in (ranks[r] for r in GROUPS[name]):
            if queued_when_held.get(rank.rank, 0) >= ahead[rank.rank]:
                continue
            call = rank.issue(group=name, flags=Flag.DEVICE_TIMED)
            rank.update(call, device_began_ns=rank.now if rank in free else 0)
            if len(free) == len(GROUPS[name]):
                rank.update(call, device_ended_ns=rank.now + MILLISECOND // 2)
            else:
                queued_when_held[rank.rank] = queued_when_held.get(rank.rank, 0) + 1
    return ranks


@pytest.mark.parametrize("host_stops", [False, True], ids=["stuck kernel", "stopped host"])
def test_the_rank_whose_stream_stops_is_the_only_one_accused(host_stops):
    for seed in range(40):
        ranks = play(seed, seed % SIZE, host_stops)
        for rank in ranks:
            rank.pass_time(30)

        report = report_of(ranks)

        kind = "missing_rank" if host_stops else "stuck_collective"
        assert (report.verdict.kind, report.verdict.culprits) == (kind, (seed % SIZE,)), seed
        assert not any(finding.culprits for finding in report.findings), seed


def test_a_device_that_is_briefly_behind_is_no_fault():
    for seed in range(20):
        assert report_of(play(seed, seed % SIZE)).verdict.kind == "healthy", seed


def test_a_long_queue_that_is_moving_is_no_fault():
    ranks = on_devices()
    for rank in ranks:
        calls = [rank.issue(group="all", flags=Flag.DEVICE_TIMED) for _ in range(100)]
        for call in calls[:50]:
            rank.pass_time(0.2)
            rank.update(call, device_began_ns=rank.now - MILLISECOND, device_ended_ns=rank.now)
        rank.pass_time(0.1)

    assert report_of(ranks).exit_code != 1


def test_a_call_that_one_rank_has_captured_is_not_stuck():
    ranks = on_devices()
    ranks[0].issue(group="all", flags=Flag.CAPTURED)
    for rank in ranks:
        rank.pass_time(600)

    assert report_of(ranks).exit_code != 1


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_with_static_nccl_torchs_calls_are_compared_and_the_gap_is_named(backend):
    ranks = on_devices(backend)
    for rank in ranks:
        rank.issue(Op.BROADCAST if rank.rank == 5 else Op.ALL_REDUCE, group="all", flags=0)
        rank.pass_time(30)

    report = report_of(ranks)

    assert (report.verdict.kind, report.verdict.culprits) == ("mismatch", (5,))
    assert any("linked statically" in finding.summary for finding in report.findings)


def one_host_behind(*native):
    """Rank 3 has issued two calls and the others five. Nothing shows which have finished."""
    ranks = on_devices()
    for rank in ranks:
        for _ in range(2 if rank.rank == 3 else 5):
            rank.issue(group="all", flags=0)
        rank.pass_time(30)
        if native:
            threads = [{"stack": [["train.py", 40, "log_loss"]]}]
            rank.event("snapshot", state="sleeping", threads=threads, native=native)
    return report_of(ranks)


def test_a_host_that_waits_for_its_device_is_only_a_suspect():
    verdict = one_host_behind(["cuStreamSynchronize", "libcuda.so.1"]).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("inconclusive", (), (3,))
    assert "PYTRACER_DEVICE_TIMING=1" in verdict.next_steps[0]


def test_a_host_that_is_seen_elsewhere_is_the_culprit():
    verdict = one_host_behind(["nanosleep", "libc.so.6"]).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("host_stall", (3,), 3)


def test_without_a_snapshot_the_report_says_what_is_unknown():
    report = one_host_behind()

    assert (report.verdict.kind, report.verdict.culprits) == ("missing_rank", (3,))
    assert any("last call of rank 3 finished" in finding.summary for finding in report.findings)
