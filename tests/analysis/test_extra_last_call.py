"""One rank makes a last call more, and the job is read while its ranks are still leaving."""

import itertools

import pytest

from support.synthetic import report_of, world


def job(destroying, seconds):
    ranks = world(4)
    ranks[0].block(line=77)
    for rank in ranks:
        if rank.rank in destroying:
            rank.event("phase", name="destroy_process_group", state="began")
        rank.pass_time(seconds)
    return ranks


def accused(ranks):
    report = report_of(ranks)
    return {rank for finding in (report.verdict, *report.findings) for rank in finding.culprits}


@pytest.mark.parametrize(
    "destroying", [some for count in range(5) for some in itertools.combinations(range(4), count)]
)
def test_no_order_of_leaving_accuses_the_others(destroying):
    assert accused(job(destroying, 0.1)) == ({0} if len(destroying) == 4 else set())


def test_nor_does_a_rank_that_is_slow_to_leave():
    ranks = job((0, 1, 3), 60)

    assert accused(ranks) == set()
    assert 0 in report_of(ranks).verdict.suspects


def test_a_rank_that_stays_in_the_call_needs_it():
    assert accused(job((1, 2, 3), 60)) == {1, 2, 3}
