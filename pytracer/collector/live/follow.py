"""Follows the whole job through the nodes' summaries, and calls for a verdict when one is due."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from pytracer.collector.collector import Collector, Observer, Recording
from pytracer.collector.live.announcer import Announcer, Reason
from pytracer.collector.live.digests import Digests, merge
from pytracer.collector.live.family import Family
from pytracer.collector.live.limits import Limits
from pytracer.collector.live.pulse import Pulse
from pytracer.collector.live.stall_watch import StallWatch
from pytracer.collector.live.summaries import Noticeboard, Summary
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

_EXCHANGE_EVERY_SECONDS = 0.5
_SLOWEST_NODE_SECONDS = 10  # how long a verdict waits for another node's snapshot
_MOST_CLASHES = 64
_DYING_SECONDS = 5  # an abort frees the streams, and the hosts run on for a moment


class Live:
    def __init__(self, family: Family, limits: Limits, say: Callable[[str], None] | None = None):
        self.limits = limits
        self.family, self.pulse, self.digests = family, Pulse(), Digests()
        self.watch = StallWatch(family, self.pulse, limits.stall_after)
        self.announcer = Announcer(family, say) if say else None
        self._last_word: Announcer | None = None
        self.stalled_for = 0.0  # on every node
        self.stuck_for = 0.0  # the same, not counting imports
        self.failed = False  # the command ended badly
        self._stall_after = limits.stall_after
        self._board: Noticeboard | None = None
        self._own = Summary(speaks=say is not None)
        self._others: list[Summary] = []
        self._leads = say is not None
        self._next_exchange = 0.0
        self._digested = 0
        self._clashes: set[str] = set()
        self._troubles = self._rounds = 0
        self._troubled_at = -math.inf

    @property
    def busy(self) -> bool:
        """Evidence or a verdict is on its way."""
        unshared = self._own.rounds != self.watch.rounds
        return self.watch.busy or unshared or bool(self.announcer and self.announcer.busy)

    def observers(self) -> list[Observer]:
        return [self.family, self.pulse, self.digests, self.watch, self]

    def note_abort(self) -> None:
        """The deaths that follow are no news. The verdict comes once they have had their say."""
        self._last_word, self.announcer = self.announcer if self._leads else None, None

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        return

    def tick(self, collector: Collector) -> None:
        began = time.monotonic()
        if began >= self._next_exchange or self._own.rounds != self.watch.rounds:
            self._exchange()
            spent = time.monotonic() - began
            self._next_exchange = began + min(max(_EXCHANGE_EVERY_SECONDS, 20 * spent), 5)
        if self.announcer:
            self.announcer.advance(self.stalled_for)

    def close(self, collector: Collector, hurry: bool) -> None:
        try:
            if self._last_word and not hurry:
                self._last_word.conclude()
            elif self.announcer and not hurry:
                self._exchange()
                if self._leads:
                    self.announcer.finish(self.failed)
        finally:
            if self._board:
                self._board.withdraw()

    def _exchange(self) -> None:
        self._summarise()
        if self.family.directory:
            self._board = self._board or Noticeboard(self.family.directory)
            may_abort = self._own.stalled_for >= (self.limits.abort_after or math.inf) / 2
            self._leads, self._others = self._board.exchange(self._own, read_all=may_abort)
        nodes = [self._own, *self._others]
        if self.announcer:
            self.announcer.owners |= {owner for node in nodes for owner in node.owners}
        self.stuck_for = min(node.stuck_for for node in nodes)
        # Only ranks make progress, once there are any. Their launcher may be on a node of its own.
        nodes = [node for node in nodes if node.has_ranks] or nodes
        earlier, self.stalled_for = self.stalled_for, min(node.stalled_for for node in nodes)
        troubles = sum(node.troubles for node in nodes)
        is_troubled, self._troubles = troubles > self._troubles, troubles
        if is_troubled:
            self._troubled_at = time.monotonic()
        if self.announcer and self.stalled_for < min(earlier, self._stall_after):
            moved_at = time.monotonic() - self.stalled_for
            self.announcer.resumed(for_good=moved_at > self._troubled_at + _DYING_SECONDS)
        if self.announcer and self._leads:
            self._compare(self.announcer, nodes, is_troubled)

    def _summarise(self) -> None:
        own, pulse = self._own, self.pulse
        own.run, own.owners, own.troubles = self.family.run, self.family.owners, pulse.troubles
        own.ranks = {world: sorted(ranks) for world, ranks in pulse.ranks.items()}
        own.meetings = sorted(pulse.meetings)
        own.stalled_for, own.stuck_for = pulse.stalled_for, self.watch.stuck_for
        own.rounds, own.has_evidence = self.watch.rounds, self.watch.has_evidence
        if self._digested != self.digests.changes:
            self._digested = self.digests.changes
            own.blocks, clashes = self.digests.merged()
            own.clashes = sorted(clashes)[:_MOST_CLASHES]

    def _compare(self, announcer: Announcer, nodes: list[Summary], is_troubled: bool) -> None:
        clashes = merge(node.blocks for node in nodes)[1] if nodes[1:] else set()
        clashes.update(clash for node in nodes for clash in node.clashes)
        if clashes - self._clashes or is_troubled:
            announcer.request(Reason.SUSPICION)
        self._clashes = clashes
        rounds = sum(node.rounds for node in nodes)
        overdue = self.stalled_for - self._stall_after
        ready = all(node.has_evidence for node in nodes) or overdue > _SLOWEST_NODE_SECONDS
        if overdue >= 0 and ready and rounds != self._rounds:
            self._rounds = rounds
            announcer.request(Reason.STALL)
