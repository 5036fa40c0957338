"""Turns the calls that did not end well, which a rank's survey has found, into its waits."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from pytracer._readers import Survey
from pytracer.analysis.model.calls.device_progress import is_fresh, last_poll_ns
from pytracer.analysis.model.calls.survey import context_of
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.state import GroupState, RankState, Wait
from pytracer.trace.calls import Call, Calls
from pytracer.trace.vocabulary import Flag


class _Pending(NamedTuple):
    row: int
    done_ns: int
    failed_call: int  # the id that has the error's text
    is_inside: bool  # the call has not returned
    ends_backward: bool  # only calls of backward() follow it
    thread_went_ns: int  # when its thread last issued a call
    device: tuple[int, int] | None  # when the device began it, and when that last got on


class Progress:
    """Fills in how far the rank got. `survey` differs from the one given if marks are stale."""

    def __init__(self, state: RankState, survey: Survey):
        self._state = state
        self._polled_ns = state.until_ns
        standstill = self._adopt(survey)
        if standstill is None:
            return
        answered_ns, moved_ns = standstill
        self._polled_ns = max(answered_ns, last_poll_ns(state, moved_ns))
        if not is_fresh(state, self._polled_ns, moved_ns):
            self._adopt(Survey(survey.calls, context_of(state.process, trusts_poller=False)))

    def _adopt(self, survey: Survey) -> tuple[int, int] | None:
        state, past = self._state, self._state.process.storage.past
        self.survey, self.calls = survey, Calls.in_table(survey.calls)
        flags, calls, active_ns, usual_ns, is_unknown, failure, standstill = survey.summary()
        state.flags_seen, state.active_ns, state.usual_wait_ns = flags, active_ns, usual_ns
        state.calls, state.completion_unknown = calls + (past.calls if past else 0), is_unknown
        if failure:
            state.failed_ns, state.failure = failure[0], self._failure(failure[1])
        return standstill

    def _failure(self, call: int) -> Failure:
        return classify(self._state.process.error_text(call))

    def waits(self, groups: dict[int, GroupState]) -> list[Wait]:
        waits = []
        for pending in map(_Pending._make, self.survey.pending()):
            call = self.calls.row(pending.row)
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
        main = self._state.process.header.pid
        if call.thread in (0, main) or call.has(Flag.IN_BACKWARD):
            return False
        return 0 < main < 2**31 and self.survey.has_thread(main)
