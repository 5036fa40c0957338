"""Follows the whole job through the nodes' summaries, and calls for a verdict when one is due."""

from __future__ import annotations

import math
import time

from pytracer.collector.collector import Collector, Recording
from pytracer.collector.live.announcer import Announcer, Reason
from pytracer.collector.live.boards import Board
from pytracer.collector.live.digests import Digests
from pytracer.collector.live.family import Family
from pytracer.collector.live.limits import Limits
from pytracer.collector.live.pulse import Pulse
from pytracer.collector.live.stall_watch import StallWatch
from pytracer.collector.live.summaries import MOST_CLASHES, STALE_SECONDS, Summary, combined
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

_EXCHANGE_EVERY_SECONDS = 0.5
_SLOWEST_NODE_SECONDS = 10  # how long a verdict waits for another node's snapshot
_HEARD_SECONDS = 6  # how long the leading node stays for the others to hear of an abort
_DYING_SECONDS = 5  # an abort frees the streams, and the hosts run on for a moment


class Live:
    def __init__(
        self,
        family: Family,
        limits: Limits,
        board: Board,
        announcer: Announcer | None,
        own: Summary,
    ):
        self.limits, self.board = limits, board
        self.family, self.pulse, self.digests = family, Pulse(), Digests()
        self.watch = StallWatch(family, self.pulse, limits.stall_after)
        self._announcer = announcer
        self._is_aborted = self._has_last_word = False
        self.verdict: dict[str, str] = {}  # in brief, while one stands
        self.stalled_for = 0.0  # on every node
        self.stuck_for = 0.0  # the same, not counting imports
        self.failed = False  # the command ended badly
        self._stall_after = limits.stall_after
        self._own = own
        self._others: list[Summary] = []
        self._leads = own.speaks
        self._may_take_over = True
        self._has_seen_calm = False
        self._next_exchange = 0.0
        self._digested = 0
        self._clashes: set[str] = set()
        self._troubles = self._rounds = 0
        self._troubled_at = -math.inf

    @property
    def busy(self) -> bool:
        """Evidence or a verdict is on its way."""
        unshared = self._own.rounds != self.watch.rounds
        return self.watch.busy or unshared or bool(self._speaker and self._speaker.busy)

    @property
    def ends_job(self) -> str:
        """The kind of verdict for which `--abort-on` ends the job, once there is one."""
        return self._own.ends_job

    @property
    def _speaker(self) -> Announcer | None:
        return None if self._is_aborted else self._announcer

    def note_abort(self) -> None:
        """The deaths that follow are no news. The verdict comes once they have had their say."""
        self._is_aborted, self._has_last_word = True, self._leads

    def catch_up(self) -> None:
        self._summarise()
        self.board.refresh(self._own)
        self._exchange()

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        return

    def tick(self, collector: Collector) -> None:
        began = time.monotonic()
        if began >= self._next_exchange or self._own.rounds != self.watch.rounds:
            self._exchange()
            spent = time.monotonic() - began
            self._next_exchange = began + min(max(_EXCHANGE_EVERY_SECONDS, 20 * spent), 5)
        if self._speaker:
            self._speaker.advance(self.stalled_for)

    def close(self, collector: Collector, hurry: bool) -> None:
        try:
            if self._announcer and not hurry:
                self._say_the_last(self._announcer)
        finally:
            if self._announcer:
                self._announcer.close()
            self.board.leave()

    def _say_the_last(self, announcer: Announcer) -> None:
        self.catch_up()
        # A slow store may not have said who leads.
        self._leads |= self._may_take_over and not self._others
        if self._has_last_word:
            announcer.conclude()
        elif self._leads and not self._is_aborted:
            announcer.finish(self.failed)
        self.verdict = announcer.standing if self._leads else self.verdict
        deadline = time.monotonic() + _HEARD_SECONDS
        while self._leads and self.ends_job and any(node.may_end for node in self._others):
            if time.monotonic() > deadline:
                break
            time.sleep(_EXCHANGE_EVERY_SECONDS)
            self._exchange()

    def _exchange(self) -> None:
        self._summarise()
        abort_after = self.limits.abort_after or math.inf
        may_abort = self._own.stalled_for >= abort_after / 2
        is_first, self._others = self.board.exchange(self._own, read_all=may_abort)
        job, speaker = combined([self._own, *self._others]), self._speaker
        # A leader that leaves once the abort is due has had the last word. A dead one has not,
        # and its summary held the job's time back until it went stale.
        has_leapt = job.stuck_for - self.stuck_for > STALE_SECONDS / 2
        self._may_take_over = job.stuck_for < abort_after or has_leapt
        self._leads = is_first and (self._leads or self._may_take_over)
        self._hear(job)
        self.stuck_for = job.stuck_for
        earlier, self.stalled_for = self.stalled_for, job.stalled_for
        is_troubled, self._troubles = job.troubles > self._troubles, job.troubles
        if is_troubled:
            self._troubled_at = time.monotonic()
        if speaker and self.stalled_for < min(earlier, self._stall_after):
            moved_at = time.monotonic() - self.stalled_for
            speaker.resumed(for_good=moved_at > self._troubled_at + _DYING_SECONDS)
        if speaker and self._leads:
            speaker.owners.update(job.owners)
            self._compare(speaker, job, is_troubled)

    def _hear(self, job: Summary) -> None:
        if self._leads or self._others:
            self.verdict = (self._own if self._leads else self._others[0]).verdict
        # An earlier attempt of the job may have left its last summary behind.
        self._has_seen_calm |= bool(self._others) and not job.ends_job
        if self._has_seen_calm and job.ends_job in self.limits.abort_on:
            self._own.ends_job = job.ends_job

    def _summarise(self) -> None:
        own, pulse = self._own, self.pulse
        if (own.troubles, own.rounds) != (pulse.troubles, self.watch.rounds):
            self.board.note_trouble()
        if self._announcer:
            own.verdict = self._announcer.standing
            own.ends_job = own.ends_job or self._announcer.ends_job
        own.may_end = bool(self.limits.abort_on) and not own.ends_job
        own.run, own.owners, own.troubles = self.family.run, self.family.owners, pulse.troubles
        own.ranks = {world: sorted(ranks) for world, ranks in pulse.ranks.items()}
        own.meetings = sorted(pulse.meetings)
        own.stalled_for, own.stuck_for = pulse.stalled_for, self.watch.stuck_for
        own.rounds, own.has_evidence = self.watch.rounds, self.watch.has_evidence
        if self._digested != self.digests.changes:
            self._digested = self.digests.changes
            own.blocks, clashes = self.digests.merged()
            own.clashes = sorted(clashes)[:MOST_CLASHES]

    def _compare(self, announcer: Announcer, job: Summary, is_troubled: bool) -> None:
        if set(job.clashes) - self._clashes or is_troubled:
            announcer.request(Reason.SUSPICION)
        self._clashes = set(job.clashes)
        overdue = self.stalled_for - self._stall_after
        ready = job.has_evidence or overdue > _SLOWEST_NODE_SECONDS
        if overdue >= 0 and ready and job.rounds != self._rounds:
            self._rounds = job.rounds
            announcer.request(Reason.STALL)
