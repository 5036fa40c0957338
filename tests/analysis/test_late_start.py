"""Ranks reach their first collective seconds apart, and NCCL connects only in that call."""

import signal

import pytest

from pytracer.trace.vocabulary import Flag
from support.synthetic import Rank, report_of

SIZE, LATE = 4, 2
STAGES = ("importing", "loading")


def job(stage, seconds):
    ranks = [Rank(number, SIZE) for number in range(SIZE)]
    for rank in ranks:
        if rank.rank == LATE and stage == "importing":
            rank.events.clear()
        settings = {"RANK": str(rank.rank), "WORLD_SIZE": str(SIZE)}
        rank.event("process", command=["python", "train.py"], environment=settings)
        if rank.rank != LATE:
            call = rank.calls[rank.issue(returned_ns=0, flags=Flag(0))].call
            rank.join("nccl:1", range(SIZE), layer="nccl", backend="nccl")
            rank.event("comm_init", state="began", call=call, group=rank.group_id("nccl:1"))
        rank.pass_time(seconds)
    return ranks


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("seconds", [1.1, 4, 11])
def test_a_rank_that_may_still_come_is_not_accused(stage, seconds):
    report = report_of(job(stage, seconds))

    assert report.verdict.kind == "inconclusive", report
    assert "That may be only slow work" in report.verdict.summary
    assert not any(finding.culprits for finding in report.findings), report


@pytest.mark.parametrize("stage", STAGES)
def test_a_rank_that_stays_away_is(stage):
    verdict = report_of(job(stage, 13)).verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (LATE,))


@pytest.mark.parametrize("stage", STAGES)
def test_a_job_that_was_given_up_on_needs_no_more_time(stage):
    ranks = job(stage, 4)
    for rank in ranks:
        rank.exit(signal.SIGTERM, how="signal")

    verdict = report_of(ranks).verdict

    assert (verdict.kind, verdict.culprits) == ("comm_init", (LATE,))
