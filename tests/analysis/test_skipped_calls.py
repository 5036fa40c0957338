"""What the verdict says of a rank that is out of step, and of where that began."""

from pytracer.trace.vocabulary import Op
from support.synthetic import report_of, world


def said(ranks):
    for rank in ranks:
        rank.pass_time(60)
    verdict = report_of(ranks).verdict
    assert (verdict.kind, verdict.culprits) == ("mismatch", (1,))
    return " ".join([*verdict.evidence, *verdict.next_steps])


def test_a_barrier_on_one_rank_is_an_extra_call_at_a_known_position():
    ranks = world(3, healthy_calls=0)
    for rank in ranks:
        for _ in range(3):
            rank.call(line=5)
        rank.block(Op.BARRIER, line=20) if rank.rank == 1 else rank.block(line=21)

    text = said(ranks)

    assert "barrier seems to be an extra call" in text and "hides" not in text


def test_a_skipped_step_shows_only_at_the_end_and_no_step_is_called_safe():
    ranks = world(3)
    for rank in ranks:
        for _ in range(5):
            rank.call(count=20, line=10)
            rank.step()
            rank.call(count=1, line=11)
        rank.block(Op.BARRIER, line=30) if rank.rank == 1 else rank.block(count=20, line=10)

    text = said(ranks)

    assert "#4 to #14 repeat the same 2 calls" in text and "Treat results" not in text


def test_lines_of_code_show_which_of_several_identical_calls_was_skipped():
    ranks = world(3)
    for rank in ranks:
        for line in (10, 12, 13, 14) if rank.rank == 1 else (10, 11, 12, 13):
            rank.call(line=line)
        rank.block(Op.BARRIER, line=15) if rank.rank == 1 else rank.block(line=14)

    assert "at #5 rank 0 came from train.py:11 in main and rank 1 from train.py:12" in said(ranks)
