"""Turns the calls that did not end well, which a rank's survey has found, into its waits."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from pytracer._readers import Survey
from pytracer.analysis.model.calls.device_progress import is_fresh, last_poll_ns
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.state import GroupState, RankState, Wait
from pytracer.trace.calls import Call, Calls
from pytracer.trace.process import Process
from pytracer.trace.vocabulary import Flag


class _Pending(NamedTuple):
    row: int
    done_ns: int
    failed_call: int  # the id that has the error's text
    is_inside: bool  # the call has not returned
    ends_backward: bool  # only calls of backward() follow it
    thread_went_ns: int  # when its thread last issued a call
    device: tuple[int, int] | None  # when the device began it, and when that last got on


class Standing(NamedTuple):
    """How far a rank's calls got. It is small enough to keep, unlike its survey."""

    flags_seen: int
    unsummed_calls: int
    active_ns: int
    usual_wait_ns: int
    completion_unknown: bool
    failure: tuple[int, int] | None  # when, and the id that has the error's text
    standstill: tuple[int, int] | None  # when the device last answered, and last got on
    pending: list[tuple[_Pending, Call]]
    main_thread_calls: bool
    trusts_poller: bool


def standing_of(
    survey: Survey, calls: Calls, process: Process, trusts_poller: bool = True
) -> Standing:
    main = process.header.pid
    pending = [(own, calls.row(own.row)) for own in map(_Pending._make, survey.pending())]
    main_thread_calls = 0 < main < 2**31 and survey.has_thread(main)
    return Standing(*survey.summary(), pending, main_thread_calls, trusts_poller)


class Progress:
    """Fills in how far the rank got, as of its latest events."""

    def __init__(self, state: RankState, standing: Standing):
        self._state, self.standing = state, standing
        past = state.process.storage.past
        state.flags_seen, state.active_ns = standing.flags_seen, standing.active_ns
        state.usual_wait_ns = standing.usual_wait_ns
        state.calls = standing.unsummed_calls + (past.calls if past else 0)
        state.completion_unknown = standing.completion_unknown
        if failure := standing.failure:
            state.failed_ns, state.failure = failure[0], self._failure(failure[1])
        self._polled_ns, self.marks_are_fresh = state.until_ns, True
        if standing.standstill:
            answered_ns, moved_ns = standing.standstill
            self._polled_ns = max(answered_ns, last_poll_ns(state, moved_ns))
            self.marks_are_fresh = is_fresh(state, self._polled_ns, moved_ns)

    def _failure(self, call: int) -> Failure:
        return classify(self._state.process.error_text(call))

    def waits(self, groups: dict[int, GroupState]) -> list[Wait]:
        waits = []
        for pending, call in self.standing.pending:
            if group := groups.get(call.group):
                waits.append(self._wait(pending, call, group))
        return [replace(w, blocked=False) if self._is_posted_early(w, waits) else w for w in waits]

    def _is_posted_early(self, wait: Wait, waits: list[Wait]) -> bool:
        """A message under way holds only its own stream, unless something waits behind it."""
        if not (wait.on_device and wait.call.op.is_point_to_point and wait.call.returned_ns):
            return False
        is_ahead = any(not later.started and later.call.call > wait.call.call for later in waits)
        return wait.started and not is_ahead and self._state.is_in_host_code

    def _wait(self, pending: _Pending, call: Call, group: GroupState) -> Wait:
        state, inside = self._state, pending.is_inside
        failure = self._failure(pending.failed_call) if pending.failed_call else None
        on_device, traced = pending.device is not None, state.process.sees.life
        until = pending.done_ns or (self._polled_ns if on_device else state.until_ns)
        waited = max(0, until - call.issued_ns) if call.issued_ns and until else 0
        if pending.device:  # time in the queue of a device that was getting on is no wait
            began_ns, moved_ns = pending.device
            call, waited = replace(call, device_began_ns=began_ns), max(0, until - moved_ns)
        in_wait = call.wait_began_ns > 0 and (call.wait_ended_ns == 0 or failure is not None)
        if in_wait and call.wait_ended_ns == 0 and not on_device:
            waited = max(0, until - call.wait_began_ns)
        if failure is None and pending.thread_went_ns > max(call.issued_ns, call.wait_began_ns):
            inside = in_wait = False  # the record of its end was lost
        # DDP blocks on its futures at the end of backward(), without calling wait.
        in_backward = pending.ends_backward and not state.left_cleanly
        blocked = inside or in_wait or in_backward or not traced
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
        is_main = call.thread in (0, self._state.process.header.pid) or call.has(Flag.IN_BACKWARD)
        return self.standing.main_thread_calls and not is_main
