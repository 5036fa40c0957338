"""Finds, in one rank's calls, those that did not end well."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pytracer.analysis.model.calls.device_progress import DeviceProgress
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.state import GroupState, RankState, Wait
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.events import Past, WatchdogStatus
from pytracer.trace.past import LONGEST_WAITS
from pytracer.trace.trace import holds_position, rows_and_their_causes
from pytracer.trace.vocabulary import DEVICE_MARKS, Flag, Op

_MOST_WAITS = 32
_NO_PAST = Past()
_NOT_PENDING = (Flag.CAPTURED | Flag.REJECTED).value


class Progress:
    """`rows` selects the calls to match against peers; `done_ns` is when each ended, or 0."""

    def __init__(self, state: RankState, calls: Calls):
        self._state, self._calls = state, calls
        flags = calls["flags"]
        self.rows = holds_position(calls)
        self.done_ns = calls["done_ns"]
        self._watched = flags & Flag.WATCHED.value > 0
        self.failed_call = np.where(calls["error"] != 0, calls["call"], 0)  # it has the text
        self._captured = flags & _NOT_PENDING > 0
        self._device: DeviceProgress | None = None
        state.flags_seen = int(np.bitwise_or.reduce(flags, initial=0))
        self._past = state.process.storage.past or _NO_PAST
        state.flags_seen |= self._past.flags
        if state.flags_seen & Flag.CAPTURED.value:
            self._captured[rows_and_their_causes(calls, flags & Flag.CAPTURED.value > 0)[1]] = True
        if state.flags_seen & DEVICE_MARKS or state.process.latest(WatchdogStatus):
            self._use(DeviceProgress(state, calls))
        self.failed = self.rows & (self.failed_call != 0)
        if self.failed.any():
            self._stop_at_first_failure()
        self._measure()

    def _use(self, device: DeviceProgress) -> None:
        self._device = device
        by_device = device.known & (self.failed_call == 0)
        self.done_ns = np.where(by_device, device.ended_ns + device.failed_ns, self.done_ns)
        self.failed_call = np.where(by_device, device.failed_call, self.failed_call)
        self._watched = self._watched | device.known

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
        self._state.failure = self._failure(first)
        if self._state.failed_ns:
            self.rows &= calls["issued_ns"] <= self._state.failed_ns

    def _failure(self, row: int) -> Failure:
        return classify(self._state.process.error_text(int(self.failed_call[row])))

    def _measure(self) -> None:
        state, rows = self._state, self.rows.nonzero()[0]
        issued, done = self._calls["issued_ns"].take(rows), self.done_ns.take(rows)
        summed = int(self._calls["call"].take(rows).searchsorted(self._past.through, "right"))
        state.calls = self._past.calls + len(issued) - summed
        if not len(issued):
            return
        state.active_ns = int(max(issued.max(), done.max()))
        state.completion_unknown = not done[-1] and not self._watched[rows[-1]]
        # Without a recorded end, the time to the next call is the most that a wait can have been.
        began = issued[:-1]
        if self._device:  # time in the queue behind earlier calls is theirs
            began = np.maximum(began, np.maximum.accumulate(np.append(0, done))[:-2])
        lasted = np.where(done[:-1] > 0, done[:-1], issued[1:]) - began
        if self._past.through:
            lasted = np.append(lasted[summed:], self._past.longest_waits)
        if len(lasted) >= LONGEST_WAITS:  # a wait seen this often is usual for the job
            state.usual_wait_ns = int(np.partition(lasted, -LONGEST_WAITS)[-LONGEST_WAITS])

    def waits(self, groups: dict[int, GroupState]) -> list[Wait]:
        """The oldest unfinished calls, and every one that the rank is blocked in."""
        calls = self._calls
        open_ = self.rows & (self.done_ns == 0) & ~self._captured
        if not open_.any() and self._state.failure is None:
            return []
        inside = (calls["returned_ns"] == 0) & (calls["issued_ns"] > 0)
        inside &= self._state.process.sees.life
        pending = np.flatnonzero((open_ & (self._watched | inside)) | (self.failed & self.rows))
        held = pending[inside[pending] | (calls["wait_began_ns"][pending] > 0)]
        kept = (pending[:_MOST_WAITS], held[-_MOST_WAITS:], self._oldest_of_each_queue(pending))
        chosen = sorted({row for rows in kept for row in rows.tolist()})
        found = ((row, groups.get(int(calls["group"][row]))) for row in chosen)
        waits = [self._wait(row, group, bool(inside[row])) for row, group in found if group]
        return [replace(w, blocked=False) if self._is_posted_early(w, waits) else w for w in waits]

    def _is_posted_early(self, wait: Wait, waits: list[Wait]) -> bool:
        """A message under way holds only its own stream, unless something waits behind it."""
        if not (wait.on_device and wait.call.op.is_point_to_point and wait.call.returned_ns):
            return False
        is_ahead = any(not later.started and later.call.call > wait.call.call for later in waits)
        return wait.started and not is_ahead and self._state.is_in_host_code

    def _oldest_of_each_queue(self, pending: Column) -> Column:
        """A host can be hundreds of calls ahead of its device, in any number of groups."""
        if self._device is None:
            return pending[:0]
        calls, marked = self._calls, pending[self._device.known[pending]]
        peers = (calls["peer"][marked] + 1) * 2 + (calls["op"][marked] == Op.SEND)
        channels = np.where(calls["op"][marked] >= Op.SEND, peers, 0)
        queues = calls["group"][marked].astype(np.int64) << 32 | channels
        return np.sort(marked[np.unique(queues, return_index=True)[1]])[: 2 * _MOST_WAITS]

    def _wait(self, row: int, group: GroupState, inside: bool) -> Wait:
        state, call = self._state, self._calls.row(row)
        failure = self._failure(row) if self.failed_call[row] else None
        device = self._device if self._device and self._device.known[row] else None
        on_device, traced = device is not None, state.process.sees.life
        until = int(self.done_ns[row]) or (device.as_of_ns if device else state.until_ns)
        waited = max(0, until - call.issued_ns) if call.issued_ns and until else 0
        if device:  # time in the queue of a device that was getting on is no wait
            call = replace(call, device_began_ns=int(device.began_ns[row]))
            moved_ns = max(call.device_began_ns, 0) or int(device.ended_ns[:row].max(initial=0))
            waited = max(0, until - max(moved_ns, int(device.queued_ns[row])))
        in_wait = call.wait_began_ns > 0 and (call.wait_ended_ns == 0 or failure is not None)
        if in_wait and call.wait_ended_ns == 0 and not on_device:
            waited = max(0, until - call.wait_began_ns)
        if failure is None and self._thread_went_on(call):
            inside = in_wait = False  # the record of its end was lost
        blocked = inside or in_wait or self._backward_waits(row, call) or not traced
        return Wait(
            state.rank,
            group,
            call,
            blocked=blocked or failure is not None or (on_device and not self._was_free()),
            inferred=False,
            waited_ns=waited,
            is_long=not traced or failure is Failure.TIMEOUT or state.is_long(waited),
            failure=failure,
            started=not on_device or call.device_began_ns != 0,
            on_device=on_device,
            aside=not on_device and self._is_aside(call),
        )

    def _was_free(self) -> bool:
        """Python's shutdown can block, so only an exit or a destroyed group shows that."""
        state, ending = self._state, self._state.process.ending
        return bool(ending and ending.clean) or (state.came_to_destroy and state.left_cleanly)

    def _is_aside(self, call: Call) -> bool:
        main = self._state.process.header.pid
        if call.thread in (0, main) or call.has(Flag.IN_BACKWARD):
            return False
        return bool((self._calls["thread"][self.rows] == main).any())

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
