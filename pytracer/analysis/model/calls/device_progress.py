"""What one rank's device is known to have reached and finished, and as of when."""

from __future__ import annotations

import numpy as np

from pytracer.analysis.model.state import SECOND, RankState
from pytracer.trace.calls import Calls
from pytracer.trace.events import Alive, WatchdogStatus
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import rows_and_their_causes
from pytracer.trace.vocabulary import DEVICE_MARKS, Flag, Op

UNKNOWN_START = -1
_FRESH_NS = 2 * SECOND
_SILENCE_PER_STANDSTILL = 0.25


class DeviceProgress:
    """A column for each fact. A torch call has the facts of the library calls that it caused."""

    def __init__(self, state: RankState, calls: Calls):
        self._state, self._calls = state, calls
        self.known = np.zeros(len(calls), bool)  # no end then means that it had not finished
        self.queued_ns = np.maximum(calls["issued_ns"], calls["returned_ns"])
        self.began_ns, self.ended_ns, self.failed_ns = np.zeros((3, len(calls)), np.int64)
        self.failed_call = np.zeros(len(calls), np.int64)  # the id that has the error's text
        self.as_of_ns = state.until_ns
        if state.flags_seen & DEVICE_MARKS:
            self._read_marks()
        else:
            self._read_watchdog_status()

    def _read_marks(self) -> None:
        calls = self._calls
        marked, rows = rows_and_their_causes(calls, calls["flags"] & DEVICE_MARKS > 0)
        self.known[rows] = True
        self.queued_ns[rows] = np.maximum(self.queued_ns[rows], self.queued_ns[marked])
        self.began_ns[rows[::-1]] = calls["device_began_ns"][marked[::-1]]  # the first one's wins
        self.ended_ns[rows] = calls["device_ended_ns"][marked]
        failed = calls["error"][marked] != 0
        self.failed_call[rows[failed]] = calls["call"][marked[failed]]
        self.failed_ns[rows[failed]] = calls["done_ns"][marked[failed]]
        self.ended_ns[rows[failed]] = 0
        unfinished = self.known & (self.ended_ns == 0) & (self.failed_call == 0)
        if unfinished.any():
            answered_ns = int(max(self.began_ns.max(), self.ended_ns.max()))
            moved_ns = max(answered_ns, int(self.queued_ns[unfinished].min()))
            self.as_of_ns = max(answered_ns, self._last_poll_ns(moved_ns))
            if not self._is_fresh(moved_ns):
                self.known &= ~unfinished

    def _last_poll_ns(self, moved_ns: int) -> int:
        process = self._state.process
        if (alive := process.latest(Alive)) and alive.polled_ns is not None:
            return alive.polled_ns
        if self._state.flags_seen & Flag.DEVICE_MARKED:
            return 0
        # Stored traces of timed calls do not say. Their poller stopped only with the process.
        snapshot = process.latest(Snapshot)
        stopped = snapshot and snapshot.state == "stopped"
        return moved_ns if snapshot and stopped and snapshot.time_ns > moved_ns else self.as_of_ns

    def _is_fresh(self, moved_ns: int) -> bool:
        """A driver may stop answering, and the poller is stopped or killed with its process."""
        stood_ns, silent_ns = self.as_of_ns - moved_ns, self._state.until_ns - self.as_of_ns
        if self._state.process.ending is not None and stood_ns < SECOND:
            return False
        return silent_ns <= max(_FRESH_NS, stood_ns * _SILENCE_PER_STANDSTILL)

    def _read_watchdog_status(self) -> None:
        """Its numbers are ours only in a group of plain collectives, so they are checked first."""
        calls = self._calls
        latest = {event.group: event for event in self._state.process.all(WatchdogStatus)}
        for id_, event in latest.items():
            rows = np.flatnonzero((calls["group"] == id_) & (calls["op"] <= Op.RECV))
            if not len(rows) or calls["issued_ns"][rows[-1]] > event.time_ns:
                continue
            rows = rows[calls["returned_ns"][rows] > 0]
            is_plain = (calls["op"][rows] < Op.SEND).all()
            if is_plain and calls["seq"][rows].max(initial=0) == event.queued:
                self.known[rows] = True
                done = calls["seq"][rows] <= event.finished
                self.ended_ns[rows[done]] = self.queued_ns[rows[done]]
                # It is read after a second without calls, and written only when it has changed.
                self.queued_ns[rows[~done]] = event.time_ns - SECOND
                self.began_ns[rows[~done]] = UNKNOWN_START
