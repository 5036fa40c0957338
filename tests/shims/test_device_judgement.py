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


def marked(rank, group="all", began=False, ended=False, **fields):
    call = rank.issue(group=group, flags=Flag.DEVICE_MARKED, **fields)
    rank.update(call, device_began_ns=rank.now * began, device_ended_ns=rank.now * ended)


def stand(ranks, seconds, unanswered=()):
    for rank in ranks:
        polled_ns = rank.now
        rank.pass_time(seconds)
        rank.event("alive", polled_ns=polled_ns if rank.rank in unanswered else rank.now)


def short_of_a_call(behind, seconds, unanswered=()):
    ranks = on_devices()
    for rank in ranks:
        marked(rank, ended=True)
        marked(rank, began=rank.rank not in behind)
    stand(ranks, seconds, unanswered)
    return ranks


def test_an_old_answer_accuses_nobody_and_hides_no_other_culprit():
    for seed in range(30):
        chance = random.Random(seed)
        stuck, unanswered = chance.randrange(SIZE), chance.sample(range(SIZE), 3)

        # Those whose poller is blocked had not been seen to start either.
        verdict = report_of(short_of_a_call({stuck, *unanswered}, 60, unanswered)).verdict

        assert (verdict.kind, verdict.seq) == ("stuck_collective", 2), seed
        assert (*verdict.culprits, *verdict.suspects) == (stuck,) * (stuck not in unanswered), seed


def test_a_device_is_accused_only_after_longer_than_a_healthy_kernel_takes():
    early, late = (report_of(short_of_a_call({5}, seconds)).verdict for seconds in (10.5, 13))

    assert (early.kind, early.culprits, early.suspects) == ("inconclusive", (), ())
    assert (late.kind, late.culprits) == ("stuck_collective", (5,))


def test_several_devices_that_have_not_reached_a_call_are_only_suspects():
    verdict = report_of(short_of_a_call({4, 5}, 60)).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("stuck_collective", (), (4, 5))


def test_a_call_on_another_stream_of_the_stuck_device_makes_no_deadlock():
    ranks = short_of_a_call({5}, 0)
    for rank in (ranks[1], ranks[5]):
        marked(rank, "column1", began=rank.rank == 5)
    stand(ranks, 60)

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("stuck_collective", (5,), 2)


def test_a_host_that_never_got_to_another_groups_call_is_not_blamed_for_its_device():
    ranks = on_devices()
    for rank in ranks[4:]:
        marked(rank, "row4", began=rank.rank != 5)
    marked(ranks[1], "column1", began=True)
    stand(ranks, 60)
    ranks[5].event("snapshot", state="running", cpu=1, threads=[{"stack": [["a.py", 4, "f"]]}])

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("stuck_collective", (5,))


@pytest.mark.parametrize(("flags", "began"), [(0, 0), (Flag.DEVICE_MARKED, 1)])
@pytest.mark.parametrize(
    ("library", "kind"), [("libc.so.6", "host_stall"), ("libcuda.so.1", "deadlock")]
)
def test_an_early_receive_holds_only_a_host_that_waits(flags, began, library, kind):
    ranks = on_devices()
    for rank in ranks:
        op, peer = (Op.RECV, 0) if rank.rank == 1 else (Op.ALL_REDUCE, -1)
        rank.issue(op, group="all", peer=peer, flags=flags, device_began_ns=rank.now * began)
    stand(ranks, 60)
    threads = [{"stack": [["train.py", 40, "next_batch"]]}]
    ranks[1].event("snapshot", state="sleeping", threads=threads, native=[["wait", library]])

    verdict = report_of(ranks).verdict

    assert verdict.kind == kind
    assert verdict.culprits == (1,) or kind == "deadlock"


def test_a_spinning_host_without_a_native_stack_or_marks_is_only_a_suspect():
    ranks = on_devices()
    for rank in ranks:
        for _ in range(2 if rank.rank == 3 else 5):
            rank.issue(group="all", flags=0)
        rank.pass_time(30)
        rank.event("snapshot", state="running", cpu=1, threads=[{"stack": [["a.py", 4, "f"]]}])

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("inconclusive", (), (3,))


@pytest.mark.parametrize("killed", [False, True])
def test_ten_minutes_in_destroy_process_group_are_no_clean_end(killed):
    ranks = on_devices()
    for rank in ranks:
        marked(rank, ended=True)
        rank.event("phase", name="destroy_process_group", state="began")
    stand(ranks, 600)
    for rank in ranks * killed:
        rank.exit(9, "signal")

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("stuck_collective", ())
    assert "destroy_process_group" in verdict.summary


@pytest.mark.parametrize("others_destroy", [False, True])
def test_only_ranks_that_called_destroy_process_group_are_said_to_have(others_destroy):
    first, *others = ranks = on_devices()
    for rank in ranks:
        marked(rank, ended=True)
    first.event("phase", name="destroy_process_group", state="began")
    for rank in others:
        for state in ("began", "ended") * others_destroy:
            rank.event("phase", name="destroy_process_group", state=state)
        rank.exit()
    stand([first], 600)

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("stuck_collective", ())
    assert ("All 8 ranks entered" in verdict.summary) == others_destroy
    assert ("on every rank" in verdict.next_steps[0]) != others_destroy


@pytest.mark.parametrize(("queued", "kind"), [(5, "stuck_collective"), (4, "inconclusive")])
def test_torchs_own_count_is_used_only_where_it_counts_as_we_do(queued, kind):
    ranks = on_devices()
    for rank in ranks:
        for _ in range(5):
            rank.issue(group="all", flags=0)
        rank.pass_time(2)
        rank.event("pg_status", group=1, queued=queued, finished=2)
        rank.pass_time(60)

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.seq) == (kind, 3 if queued == 5 else None)


def test_a_rank_that_aborts_on_an_error_of_its_own_device_is_no_victim():
    ranks = short_of_a_call({5}, 20)
    ranks[5].event("driver_error", function="cuEventQuery", code=214)
    ranks[5].exit(6, "signal")

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("rank_died", (5,))
    assert "Its device reported cudaErrorECCUncorrectable (CUDA error 214)." in verdict.evidence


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
