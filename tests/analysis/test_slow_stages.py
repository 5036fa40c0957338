"""Stragglers in jobs whose ranks never all meet."""

import numpy as np
import pytest

from pytracer.trace.vocabulary import Op
from support.synthetic import MILLISECOND, report_of, world


def run_pipeline(stages, milliseconds, batches=40, noise=0.05, seed=0):
    """Each stage receives, works and sends. A send ends once its receive is posted."""
    random = np.random.default_rng(seed)
    for _ in range(batches):
        for index, stage in enumerate(stages):
            stage.now += int(milliseconds[index] * random.lognormal(0, noise) * MILLISECOND)
            for successor in stages[index + 1 : index + 2]:
                send = stage.block(Op.SEND, peer=successor.rank, line=30)
                recv = successor.block(Op.RECV, peer=stage.rank, line=20)
                stage.now = successor.now = max(stage.now, successor.now)
                stage.finish(send)
                successor.finish(recv)


def stragglers(ranks):
    for rank in ranks:
        rank.exit()
    report = report_of(ranks)
    assert report.verdict.kind == "healthy", report
    return [finding for finding in report.findings if finding.kind == "straggler"]


@pytest.mark.parametrize("slow", range(4))
def test_the_slow_stage_of_a_pipeline_is_named(slow):
    ranks = world(4)
    run_pipeline(ranks, [70 if rank == slow else 20 for rank in range(4)])

    [found] = stragglers(ranks)

    assert found.culprits == (slow,)
    seconds = float(found.summary.partition("about ")[2].split()[0])
    assert seconds == pytest.approx(40 * 0.05, rel=0.15)
    assert f"train.py:{20 if slow == 3 else 30} " in found.evidence[1]


@pytest.mark.parametrize("size", [2, 3, 6])
def test_a_balanced_pipeline_names_nobody(size):
    for seed in range(20):
        ranks = world(size)
        run_pipeline(ranks, [50] * size, 12 + 3 * seed, 0.1 + seed % 3 * 0.3, seed)
        assert stragglers(ranks) == [], seed


def test_ranks_that_exchange_nothing_are_not_compared():
    ranks = world(4)
    run_pipeline(ranks[:2], [30, 30])
    run_pipeline(ranks[2:], [1, 1], batches=600)  # half of their time goes to the messages

    assert stragglers(ranks) == []


def test_one_pause_of_a_stage_names_nobody():
    ranks = world(3)
    run_pipeline(ranks, [20, 20, 20])
    run_pipeline(ranks, [20, 60_000, 20], batches=1)
    run_pipeline(ranks, [20, 20, 20])

    assert stragglers(ranks) == []
