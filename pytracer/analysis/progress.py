"""Finds, in one rank's calls, those that did not end well."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pytracer.analysis.failures import Failure, classify
from pytracer.analysis.state import SECOND, GroupState, RankState, Wait
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.trace import holds_position, with_device_times
from pytracer.trace.vocabulary import Flag, Op

_MOST_WAITS = 32
_RECURRING = 3  # a wait seen this often is usual for the job
_NOT_PENDING = (Flag.CAPTURED | Flag.REJECTED).value


class Progress:
    """`rows` selects the calls to match against peers; `done_ns` is when each ended, or 0."""

    def __init__(self, state: RankState, calls: Calls):
        self._state, self._calls = state, calls
        flags = calls["flags"]
        self.rows = holds_position(calls)
        self.done_ns = calls["done_ns"]
        self._watched = flags & Flag.WATCHED.value > 0
        self._device_began: Column | None = None
        self._timed = np.zeros(len(calls), bool)
        self._captured = flags & _NOT_PENDING > 0
        state.flags_seen = int(np.bitwise_or.reduce(flags, initial=0))
        if state.flags_seen & (Flag.DEVICE_TIMED | Flag.CAPTURED).value:
            self._use_device_times()
        self.failed = self.rows & (calls["error"] != 0)
        if self.failed.any():
            self._stop_at_first_failure()
        self._measure()

    def _use_device_times(self) -> None:
        calls = self._calls

        def flagged(flag: Flag) -> Column:
            own = calls["flags"] & flag.value > 0
            return np.asarray(own | np.isin(calls["call"], calls["parent"][own]))

        self._timed, self._captured = flagged(Flag.DEVICE_TIMED), flagged(Flag.CAPTURED)
        self._device_began, ended = with_device_times(calls)
        self.done_ns = np.where(self._timed & (calls["error"] == 0), ended, self.done_ns)
        unfinished = self._timed & (self.done_ns == 0)
        if unfinished.any():
            queued_ns = calls["issued_ns"][unfinished][0]
            if self._marks_went_unread(max(queued_ns, self._device_began.max(), ended.max())):
                self._timed &= ~unfinished
        self._watched = self._watched | self._timed

    def _marks_went_unread(self, moved_ns: int) -> bool:
        """A thread of the rank reads them, and it is stopped or killed together with the rest."""
        process = self._state.process
        if (snapshot := process.last("snapshot")) and snapshot.data.get("state") == "stopped":
            return snapshot.time_ns > moved_ns
        ending = process.ending
        return ending is not None and ending.time_ns - moved_ns < SECOND

    def _stop_at_first_failure(self) -> None:
        """What a rank does after a collective has failed for good is only clean-up."""
        calls = self._calls
        well = self.rows & ~self.failed & (self.done_ns > 0)
        for group in np.unique(calls["group"][self.failed]):
            in_group = calls["group"] == group
            recovered_ns = calls["issued_ns"][in_group & well].max(initial=0)
            self.failed &= ~(in_group & (self.done_ns > 0) & (self.done_ns < recovered_ns))
        failures = np.flatnonzero(self.failed)
        if not len(failures):
            return
        first = failures[np.argmin(self.done_ns[failures])]
        self._state.failed_ns = int(self.done_ns[first])
        self._state.failure = self._failure(int(calls["call"][first]))
        if self._state.failed_ns:
            self.rows &= calls["issued_ns"] <= self._state.failed_ns

    def _failure(self, call_id: int) -> Failure:
        return classify(self._state.process.error_text(call_id))

    def _measure(self) -> None:
        state, rows = self._state, self.rows.nonzero()[0]
        issued, done = self._calls["issued_ns"].take(rows), self.done_ns.take(rows)
        state.calls = len(issued)
        if not state.calls:
            return
        state.active_ns = int(max(issued.max(), done.max()))
        state.completion_unknown = not done[-1] and not self._watched[rows[-1]]
        # Without a recorded end, the time to the next call is the most that a wait can have been.
        lasted = np.where(done[:-1] > 0, done[:-1], issued[1:]) - issued[:-1]
        if len(lasted) >= _RECURRING:
            state.usual_wait_ns = int(np.partition(lasted, -_RECURRING)[-_RECURRING])

    def waits(self, groups: dict[int, GroupState]) -> list[Wait]:
        """The oldest unfinished calls, and every one that the rank is blocked in."""
        calls = self._calls
        open_ = self.rows & (self.done_ns == 0) & ~self._captured
        if not open_.any() and self._state.failure is None:
            return []
        inside = (calls["returned_ns"] == 0) & (calls["issued_ns"] > 0)
        inside &= self._state.process.header.origin == "trace"
        pending = np.flatnonzero((open_ & (self._watched | inside)) | (self.failed & self.rows))
        held = pending[inside[pending] | (calls["wait_began_ns"][pending] > 0)]
        kept = (pending[:_MOST_WAITS], held[-_MOST_WAITS:], self._oldest_of_each_queue(pending))
        chosen = sorted({row for rows in kept for row in rows.tolist()})
        found = ((row, groups.get(int(calls["group"][row]))) for row in chosen)
        return [self._wait(row, group, bool(inside[row])) for row, group in found if group]

    def _oldest_of_each_queue(self, pending: Column) -> Column:
        """A host can be hundreds of calls ahead of its device, in any number of groups."""
        calls, timed = self._calls, pending[self._timed[pending]]
        if not len(timed):
            return timed
        peers = (calls["peer"][timed] + 1) * 2 + (calls["op"][timed] == Op.SEND)
        channels = np.where(calls["op"][timed] >= Op.SEND, peers, 0)
        queues = calls["group"][timed].astype(np.int64) << 32 | channels
        return np.sort(timed[np.unique(queues, return_index=True)[1]])[: 2 * _MOST_WAITS]

    def _wait(self, row: int, group: GroupState, inside: bool) -> Wait:
        state, call = self._state, self._calls.row(row)
        failure = self._failure(call.call) if call.error else None
        on_device = bool(self._timed[row])
        if on_device and self._device_began is not None:
            call = replace(call, device_began_ns=int(self._device_began[row]))
        traced = state.process.header.origin == "trace"
        until = call.done_ns or state.until_ns
        waited = max(0, until - call.issued_ns) if call.issued_ns and until else 0
        if on_device:  # time in the queue of a device that was getting on is no wait
            moved_ns = call.device_began_ns or int(self.done_ns[:row].max(initial=0))
            waited = min(waited, max(0, until - moved_ns))
        in_wait = call.wait_began_ns > 0 and (call.wait_ended_ns == 0 or failure is not None)
        if in_wait and call.wait_ended_ns == 0 and not on_device:
            waited = max(0, until - call.wait_began_ns)
        if failure is None and self._thread_went_on(call):
            inside = in_wait = False  # the record of its end was lost
        blocked = inside or in_wait or self._backward_waits(row, call) or not traced
        # destroy_process_group waits for the device too, so only an exit shows that it was free.
        exited = state.process.ending is not None and state.process.ending.clean
        return Wait(
            state.rank,
            group,
            call,
            blocked=blocked or failure is not None or (on_device and not exited),
            presumed=False,
            waited_ns=waited,
            is_long=not traced or failure is Failure.TIMEOUT or state.is_long(waited),
            failure=failure,
            started=not on_device or call.device_began_ns > 0,
            on_device=on_device,
        )

    def _thread_went_on(self, call: Call) -> bool:
        own = self.rows & (self._calls["thread"] == call.thread)
        later = self._calls["issued_ns"] > max(call.issued_ns, call.wait_began_ns)
        return bool((own & later).any())

    def _backward_waits(self, row: int, call: Call) -> bool:
        """DDP blocks on its futures at the end of backward(), without calling wait."""
        if not call.has(Flag.IN_BACKWARD) or self._state.left_cleanly:
            return False
        later = self._calls["flags"][row:][self.rows[row:]]
        return bool((later & Flag.IN_BACKWARD.value).all())
