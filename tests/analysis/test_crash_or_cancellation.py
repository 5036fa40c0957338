"""Rank 0 raises and the others get SIGTERM: from its launcher, or all at once from outside."""

import signal

import pytest

from support.synthetic import MILLISECOND, Rank, report_of


def ends(rank, after_ms, by, how="exit", code=1):
    rank.now += after_ms * MILLISECOND
    rank.exit(code, how, by)


@pytest.mark.parametrize(
    ("gone_after_ms", "host_of_the_others", "culprits"),
    [
        pytest.param(170, "node0", (), id="still-there-when-they-were-gone"),
        pytest.param(15, "node0", (0,), id="found-gone-together"),
        pytest.param(170, "node1", (0,), id="its-collector-may-have-been-late"),
    ],
)
def test_no_launcher_answers_a_rank_that_still_runs(gone_after_ms, host_of_the_others, culprits):
    ranks = [Rank(0, 3), *(Rank(rank, 3, host=host_of_the_others) for rank in (1, 2))]
    for rank in ranks * 30:
        rank.call()
    ranks[0].event("exception", text="RuntimeError: no checkpoint", stack=[["train.py", 9, "save"]])
    ends(ranks[0], 70, by="self")
    ends(ranks[0], gone_after_ms, by="collector")
    for rank in ranks[1:]:
        ends(rank, 85, by="collector", how="signal", code=signal.SIGTERM.value)

    assert report_of(ranks).verdict.culprits == culprits
