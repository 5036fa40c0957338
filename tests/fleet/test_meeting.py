"""The tree in which nodes sum their summaries, over a store in memory."""

import random
import time
from collections import Counter

import pytest

from pytracer.collector.live.summaries import Summary
from pytracer.collector.upload.meeting import Meeting
from pytracer.common.store import Entry


class Line:
    problem = ""

    def __init__(self, objects):
        self.objects, self.requests = objects, Counter()

    def put(self, key, data):
        self.requests["put"] += 1
        self.objects[key] = data

    def get(self, key):
        self.requests["get"] += 1
        return self.objects[key]

    def entries(self, folder):
        return [Entry(key, False, time.time()) for key in self.objects]


@pytest.mark.parametrize("size", [1, 2, 5, 6, 30, 200])
def test_every_node_learns_the_whole_and_none_reads_more_than_five(size):
    chance, objects = random.Random(size), {}
    lines = [Line(objects) for _ in range(size)]
    meetings = [Meeting(line) for line in lines]
    own = [
        Summary(True, run="7", ranks={"w": [n]}, stalled_for=chance.random(), troubles=1)
        for n in range(size)
    ]
    own[-1].blocks, own[0].blocks = {"0 1 5": [1, 0, 1, 2]}, {"0 1 5": [2, 0, 1, 2]}
    objects["live/0-0-elsewhere-1-ffff"] = Summary(True, run="another job").encode()
    rounds = 7  # to join, to climb four levels, and to hear the sum
    for _ in range(rounds):
        for meeting, summary in zip(meetings, own, strict=True):
            meeting.take_turn(summary)

    views = [meeting.view for meeting in meetings]
    assert [leads for leads, _ in views] == [True] + [False] * (size - 1)
    for _, (whole,) in views[1:]:
        assert (whole.nodes, whole.troubles, whole.clashes) == (size, size, ["0 1 5"])
        assert whole.stalled_for == min(summary.stalled_for for summary in own)
    assert max(line.requests["get"] for line in lines) <= 5 * rounds
    assert max(line.requests["put"] for line in lines) == rounds + 1


def test_nodes_find_each_other_at_once_after_a_store_was_slow_to_answer(monkeypatch):
    objects, now = {}, time.monotonic()
    leader, other = Meeting(Line(objects)), Meeting(Line(objects))
    first, second = (Summary(True, run="7", ranks={"w": [n]}) for n in range(2))
    monkeypatch.setattr("pytracer.collector.upload.meeting.time.monotonic", lambda: now + 30)

    for meeting, summary in [(other, second), (leader, first)] * 2:
        meeting.take_turn(summary)

    assert sorted(meeting.view[0] for meeting in (leader, other)) == [False, True]
    assert all(meeting.view[1] for meeting in (leader, other))
