"""Which node gives the verdict once the leading one has gone."""

import itertools
import os

import pytest

from pytracer.collector.live.family import Family
from pytracer.collector.live.limits import Limits
from pytracer.collector.live.observers import Watchers
from pytracer.collector.live.summaries import STALE_SECONDS
from pytracer.collector.options import Options
from support.large_job import write_large_job

ABORT_AFTER = 15


@pytest.fixture
def stalled_nodes(tmp_path, monkeypatch):
    write_large_job(tmp_path, 4, 20, culprit=2)
    options = Options(Limits(stall_after=2, abort_after=ABORT_AFTER))

    def node(seconds):
        live = Watchers(Family(tmp_path, key="one job"), options, print).live
        live.pulse.quiet, live.watch.rounds, live.watch.has_evidence = seconds, 1, True
        live.catch_up()
        return live

    def both(seconds):
        with monkeypatch.context() as early:  # a node speaks only of what ran after it began
            early.setattr("time.time_ns", itertools.count().__next__)
            leader, other = node(seconds), node(seconds)
        assert leader.busy and not other.busy
        return leader, other

    return both


def gives_the_verdict(node, capsys):
    node.failed = True
    node.close(None, hurry=False)
    return "MISMATCH: rank 2" in capsys.readouterr().out


def test_the_next_takes_over_from_one_that_left(stalled_nodes, capsys):
    leader, other = stalled_nodes(ABORT_AFTER - 1)
    leader.close(None, hurry=True)

    assert gives_the_verdict(other, capsys)


def test_none_repeats_the_last_word_of_one_that_aborted(stalled_nodes, capsys):
    leader, other = stalled_nodes(ABORT_AFTER - 1)
    leader.close(None, hurry=True)
    other.pulse.quiet += 2

    assert not gives_the_verdict(other, capsys)


def test_the_next_takes_over_from_one_that_died_before_the_abort(stalled_nodes, capsys, tmp_path):
    _, other = stalled_nodes(ABORT_AFTER - 1)
    os.utime(min(tmp_path.glob(".node-*")), (0, 0))
    other.pulse.quiet += STALE_SECONDS

    assert gives_the_verdict(other, capsys)
