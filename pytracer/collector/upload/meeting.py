"""Nodes exchange their summaries through the store, in a tree, so that none reads them all.

Each node writes the sum of its own summary and those of up to four others. The first node's is
then the whole job's, and every node reads that one.
"""

from __future__ import annotations

import threading
import time
import zlib
from concurrent.futures import Future, wait
from dataclasses import replace

from pytracer.collector.live.summaries import STALE_SECONDS, Summary, combined, node_name
from pytracer.collector.upload.link import Line
from pytracer.common.store import SUMMARIES
from pytracer.probe.background import in_background

_BRANCHES = 4
_EVERY_SECONDS, _IN_A_HURRY_SECONDS, _RETRY_SECONDS = 1.25, 0.25, 10.0
_LIST_EVERY_SECONDS = 10
_ARRIVAL_SECONDS = 20  # nodes start at about one time, so at first the list changes often
_NO_RUN = "any"

View = tuple[bool, list[Summary]]  # whether this node leads, and what the others say


class Meeting:
    def __init__(self, line: Line):
        self._line = line
        self._own: Summary | None = None
        self._key = ""
        self.view: View = False, []
        self._joined_at = self._viewed_at = time.monotonic()
        self._members: list[str] = []
        self._listed_at = self._eager_until = 0.0
        self._known: dict[str, Summary] = {}
        self._hurry = self._leaving = False
        self._wake, self._round_ended = threading.Event(), threading.Condition()
        self._rounds = 0
        self._thread: Future[None] | None = None

    def exchange(self, own: Summary) -> View | None:
        """Never waits. None while the store does not answer."""
        earlier, self._own = self._own, replace(own)
        self._thread = self._thread or in_background(self._keep_up)
        if earlier is None or _news(earlier) != _news(own):
            self._eager_until = time.monotonic() + _LIST_EVERY_SECONDS
            self._wake.set()
        is_stale = time.monotonic() - self._viewed_at > STALE_SECONDS
        return None if is_stale or self._line.problem else self.view

    def refresh(self, seconds: float) -> None:
        """Waits for a whole round that begins after this call."""
        with self._round_ended:
            self._listed_at, goal = 0, self._rounds + 2
            self._hurry = True
            self._wake.set()
            self._round_ended.wait_for(lambda: self._rounds >= goal or self._line.problem, seconds)

    def leave(self, seconds: float) -> None:
        self._leaving = True
        self._wake.set()
        wait(filter(None, [self._thread]), seconds)

    def _keep_up(self) -> None:
        while not self._leaving:
            self._wake.clear()
            pause = _EVERY_SECONDS
            if own := self._own:
                try:
                    self.take_turn(own)
                    unserved = any(node.served != own.wanted for node in self.view[1])
                    if self._hurry or (unserved and time.monotonic() < self._eager_until):
                        pause = _IN_A_HURRY_SECONDS
                except OSError:
                    pause = _RETRY_SECONDS
            with self._round_ended:
                self._rounds += 1
                self._round_ended.notify_all()
            self._wake.wait(pause)
        if self._key:
            self._line.delete(self._key)

    def take_turn(self, own: Summary) -> None:
        self._join(own)
        now = time.monotonic()
        if now - self._listed_at > _LIST_EVERY_SECONDS or now - self._joined_at < _ARRIVAL_SECONDS:
            self._members, self._listed_at = self._living(), now
        place = self._members.index(self._key)
        below = self._members[place * _BRANCHES + 1 : (place + 1) * _BRANCHES + 1]
        branches = self._read(below)
        self._line.put(self._key, combined([own, *branches]).encode())
        others = self._read(self._members[:1]) if place else branches
        counted = sum(node.nodes for node in others) + (not place)
        # While the tree is rearranged, the node that makes progress may be missing from it.
        if counted >= len(self._members) or now - self._viewed_at > STALE_SECONDS / 2:
            self.view, self._viewed_at = (own.speaks and not place, others), now
        else:
            self._listed_at = 0

    def _join(self, own: Summary) -> None:
        if not self._key:
            run = f"{zlib.crc32(own.run.encode(errors='replace')):x}" if own.run else _NO_RUN
            key = f"{SUMMARIES}/{node_name(own)}-{run}"
            self._line.put(key, own.encode())
            self._key, self._joined_at = key, time.monotonic()

    def _living(self) -> list[str]:
        """The nodes of this job, the leading one first."""
        written = {entry.key: entry.written for entry in self._line.entries(SUMMARIES)}
        since, run = max(written.values(), default=0) - STALE_SECONDS, _run_of(self._key)
        fresh = (key for key, at in written.items() if at >= since)
        ours = (key for key in fresh if run == _run_of(key) or _NO_RUN in (run, _run_of(key)))
        return sorted({self._key, *ours})

    def _read(self, keys: list[str]) -> list[Summary]:
        for key in keys:
            try:
                self._known[key] = Summary.decode(self._line.get(key))
            except (OSError, ValueError):  # it has left, or is being replaced
                self._listed_at = 0
        return [self._known[key] for key in keys if key in self._known]


def _run_of(key: str) -> str:
    return key.rpartition("-")[2]


def _news(summary: Summary) -> tuple[object, ...]:
    """What another node is waiting to hear."""
    return summary.wanted, summary.served, summary.ends_job, summary.may_end
