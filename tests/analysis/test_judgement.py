"""Shapes of job that are hard to stage with real processes."""

import pytest

from pytracer.trace.vocabulary import Dtype, Flag, Op
from support.synthetic import Rank, report_of, world

TIMEOUT = "Timed out waiting 3000ms for recv operation to complete"
PEER_LOST = "Connection closed by peer [10.0.0.1]:4242"


def hang(ranks, seconds=60):
    for rank in ranks:
        rank.pass_time(seconds)
    return report_of(ranks)


def end(ranks):
    for rank in ranks:
        rank.exit()
    return report_of(ranks)


@pytest.mark.parametrize(
    ("size", "seen", "wrong", "culprits", "suspects"),
    [
        (2, 2, {1}, (), (0, 1)),
        (4, 4, {0, 1}, (), (0, 1, 2, 3)),
        (3, 3, {0}, (0,), ()),
        (8, 8, {2, 5}, (2, 5), ()),
        (8, 3, {0}, (), (0,)),
        (8, 4, {0}, (0,), ()),
        (8, 7, {0, 1}, (), (0, 1)),
    ],
)
def test_blame_needs_a_majority_that_can_be_trusted(size, seen, wrong, culprits, suspects):
    ranks = world(size)[:seen]
    for rank in ranks:
        rank.block(count=16 if rank.rank in wrong else 8)

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("mismatch", culprits, suspects)


def test_the_first_of_several_mismatches_is_the_verdict_even_if_the_job_finished():
    ranks = world(4)
    for rank in ranks:
        rank.join("later", range(4))
        rank.call(dtype=Dtype.INT32 if rank.rank == 3 else Dtype.FLOAT32)
        rank.call(count=9 if rank.rank == 1 else 8, group="later")
        rank.call(count=9 if rank.rank == 0 else 8)

    verdict = end(ranks).verdict

    assert (verdict.culprits, verdict.group.name, verdict.seq) == ((3,), "0", 4)


@pytest.mark.parametrize(
    ("odd_sizes", "words"),
    [([1, 3, 4, 5], "one call ahead: it skipped"), ([1, 9, 2, 3, 4, 5], "is an extra call")],
)
def test_a_shifted_rank_is_described_as_skipping_or_adding(odd_sizes, words):
    ranks = world(4)
    for rank in ranks:
        for size in odd_sizes if rank.rank == 2 else [1, 2, 3, 4, 5]:
            rank.call(count=size, line=size)

    verdict = end(ranks).verdict

    assert (verdict.culprits, verdict.seq) == ((2,), 5)
    assert words in " ".join(verdict.evidence)


@pytest.mark.parametrize("marks_steps", [True, False])
def test_skipping_one_of_two_alternating_calls_is_not_taken_for_a_wrong_size(marks_steps):
    ranks = world(4, healthy_calls=0)
    for rank in ranks:
        for step in range(1, 5):
            rank.call(count=520, line=10)
            if step < 4:
                rank.call(count=1, line=13)
            elif rank.rank != 2:
                rank.block(count=1, line=13)
                break
            if marks_steps:
                rank.step()
        else:
            rank.block(count=520, line=10)

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("mismatch", (2,))
    assert "skipped the all_reduce at train.py:13" in " ".join(verdict.evidence)
    assert ("one call ahead" in " ".join(verdict.evidence)) == marks_steps
    assert "pad the tensor" not in " ".join(verdict.next_steps)


def test_an_extra_async_call_that_nobody_waited_on_is_found_after_a_clean_exit():
    ranks = world(4)
    ranks[1].issue(Op.BROADCAST, peer=1)

    verdict = end(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("mismatch", (1,))
    assert "extra call" in verdict.summary


def test_a_call_that_all_entered_alike_is_stuck_and_has_no_culprit():
    ranks = world(4)
    for rank in ranks:
        rank.block()

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("stuck_collective", (), 4)


def test_a_missing_file_is_not_a_missing_rank():
    ranks = world(4)[:3]
    for rank in ranks:
        rank.block()

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("inconclusive", (), 4)
    assert "rank 3" in " ".join(verdict.next_steps)


def test_a_trace_that_stops_before_the_wait_began_proves_nothing():
    ranks = world(4)
    for rank in ranks[:3]:
        rank.pass_time(600)
        rank.block()
        rank.pass_time(60)

    assert report_of(ranks).verdict.culprits == ()


def test_an_async_call_that_nobody_waits_on_blocks_nothing():
    ranks = world(2)
    ranks[0].issue(Op.RECV, peer=1)

    assert end(ranks).verdict.kind == "healthy"


def test_a_wait_no_longer_than_usual_is_not_a_hang():
    ranks = world(2)
    for _ in range(5):
        waiting = ranks[0].block()
        for rank in ranks:
            rank.pass_time(10)
        ranks[0].finish(waiting)
        ranks[1].call()
    ranks[0].block()

    assert hang(ranks, seconds=8).verdict.kind == "healthy"
    assert hang(ranks, seconds=60).verdict.culprits == (1,)


def test_a_call_whose_end_was_lost_is_not_a_hang():
    ranks = world(2)
    ranks[0].block()
    ranks[1].call()
    for rank in ranks:
        rank.pass_time(60)
        rank.call()
    ranks[0].event("lost", records=3)

    report = end(ranks)

    assert report.verdict.kind == "healthy"
    assert "lost 3 records" in str(report)


def test_without_recorded_ends_a_rank_that_is_behind_is_still_found():
    ranks = [Rank(rank, 4) for rank in range(4)]
    for rank in ranks:
        for _ in range(5 if rank.rank == 1 else 9):  # the hosts have queued far ahead
            rank.issue(flags=0)

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("missing_rank", (1,), 6)


def test_without_recorded_ends_completion_is_not_assumed():
    ranks = [Rank(rank, 2) for rank in range(2)]
    for rank in ranks:
        rank.issue(flags=0)

    assert hang(ranks).verdict.kind == "inconclusive"


def test_clean_up_after_a_timeout_does_not_hide_the_deadlock():
    ranks = world(4)
    for rank in ranks:
        rank.join("b", range(4))
        first, second = ("b", "0") if rank.rank == 0 else ("0", "b")
        waiting = rank.block(group=first)
        rank.pass_time(3)
        rank.fail(waiting, TIMEOUT)
        rank.pass_time(0.01)
        rank.fail(rank.block(Op.BARRIER, group=second), PEER_LOST)
        rank.raises(f"RuntimeError: {TIMEOUT}")

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("deadlock", (0,))


def test_a_receive_from_any_source_gives_suspects_only():
    ranks = world(3)
    ranks[0].block(Op.RECV, seq=0)

    verdict = hang(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.suspects) == ("missing_rank", (), (1, 2))


@pytest.mark.parametrize(("room", "kind"), [(4, "mismatch"), (8, "healthy"), (16, "healthy")])
def test_on_gloo_a_message_needs_only_to_fit(room, kind):
    ranks = world(2)
    ranks[0].call(Op.SEND, 8, peer=1)
    ranks[1].call(Op.RECV, room, peer=0)

    verdict = end(ranks).verdict

    assert (verdict.kind, verdict.culprits) == (kind, ())


def test_a_busy_job_that_its_owner_stops_has_no_culprit():
    ranks = world(4)
    for rank in ranks:
        if rank.rank:
            rank.block(flags=Flag.WATCHED | Flag.ASYNC)
        rank.exit(15, "signal")

    assert report_of(ranks).verdict.kind == "inconclusive"


def test_a_verdict_fits_one_screen_at_any_size():
    ranks = world(512, healthy_calls=1)
    for rank in ranks:
        rank.block(count=8 + (rank.rank % 7 == 3) * rank.rank)

    lines = str(hang(ranks)).splitlines()

    assert len(lines) <= 35 and max(map(len, lines)) <= 120


@pytest.mark.parametrize(
    ("waited", "kind", "culprit"), [(600, "missing_rank", 2), (3, "rank_died", 0)]
)
def test_a_rank_that_is_killed_long_after_the_hang_began_did_not_cause_it(waited, kind, culprit):
    ranks = world(4)
    for rank in ranks:
        if rank.rank != 2:
            rank.block()
        rank.pass_time(waited)
    ranks[0].exit(9, "signal")
    for rank in ranks[1:]:
        rank.pass_time(5)
        rank.exit(15, "signal")

    report = report_of(ranks)

    assert (report.verdict.kind, report.verdict.culprits) == (kind, (culprit,))
    assert "SIGKILL" in str(report)


@pytest.mark.parametrize("labelled", [15, 16, 100])
def test_labels_that_only_one_rank_knows_hide_no_mismatch(labelled):
    ranks = world(3, healthy_calls=0)
    for rank in ranks:
        for _ in range(labelled):
            rank.call(label=7 if rank.rank == 0 else 0)
        rank.call(count=16 if rank.rank == 2 else 8)
        rank.exit()

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits, verdict.seq) == ("mismatch", (2,), labelled + 1)
