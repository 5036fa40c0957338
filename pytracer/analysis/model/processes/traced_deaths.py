"""Which ranks died of a cause of their own, and which only followed."""

from __future__ import annotations

import signal
from collections import defaultdict

from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.calls.communicators import unfinished_set_ups
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.state import (
    ASKED_TO_STOP,
    KILLS,
    SECOND,
    VANISHED,
    RankState,
    outside_kill,
)
from pytracer.trace.events import AskedToEnd, CommError, CommInit, DriverError, Exit, Phase
from pytracer.trace.process import Ending

# CUDA's codes for errors that ruin a context, and that only its own device can have caused.
_DEVICE_ERRORS = {
    214: "cudaErrorECCUncorrectable",
    220: "cudaErrorNvlinkUncorrectable",
    700: "cudaErrorIllegalAddress",
    710: "cudaErrorAssert",
    714: "cudaErrorHardwareStackError",
    715: "cudaErrorIllegalInstruction",
    716: "cudaErrorMisalignedAddress",
    717: "cudaErrorInvalidAddressSpace",
    718: "cudaErrorInvalidPc",
    719: "cudaErrorLaunchFailure",
}
_TOGETHER_NS = 2 * SECOND
_CLEARLY_EARLIER_NS = SECOND
_SHORTEST_TIMEOUT_NS = 3 * SECOND
_GRACE_NS = 120 * SECOND
_NOTICED_WITHIN_NS = SECOND // 10
_Dead = tuple[RankState, Ending]
_EndingsByPid = dict[tuple[str, int], Ending]


def first_deaths(job: Alignment) -> list[_Dead]:
    """Earliest first, and the earliest of each host whose clock nothing ties to the others'."""
    by_clock: dict[str, list[RankState]] = defaultdict(list)
    for state in job.ranks.values():
        host = state.process.header.host
        by_clock[host if host in job.unordered_hosts else ""].append(state)
    stopped = _stopped_from_outside(job)
    first = [death for own in by_clock.values() for death in _first_among(job, own, stopped)]
    if crashed := [(state, ending) for state, ending in first if not outside_kill(ending)]:
        return crashed
    killed = [(s, e) for s, e in first if outside_kill(e) not in ASKED_TO_STOP] or first
    set_ups = (set_up for state in job.ranks.values() for set_up in unfinished_set_ups(state))
    if job.unordered_hosts and any(set_up.failed_by_itself for set_up in set_ups):
        return []
    return [] if not killed or _is_sweep(job, killed) else killed


def _first_among(job: Alignment, states: list[RankState], stopped: _EndingsByPid) -> list[_Dead]:
    """Logs have no reliable times, so logged_deaths.py weighs theirs."""
    dead = [
        (state, ending)
        for state in states
        if state.process.sees.process
        and (ending := state.process.ending)
        and not state.left_cleanly
    ]
    dead.sort(key=lambda death: death[1].time_ns)
    failures = {state: failure for state in states if (failure := failure_of(state))}
    timeouts = [_failed_ns(state) for state, how in failures.items() if how is Failure.TIMEOUT]
    own = []
    for state, ending in dead:
        failed_set_ups = [set_up for set_up in unfinished_set_ups(state) if set_up.error]
        # A launcher ends the rest after a failed set-up too.
        if _gave_up_waiting(job, state) or any(one.failed_by_itself for one in failed_set_ups):
            timeouts.append(ending.time_ns)
        elif not (state in failures or failed_set_ups or _vanished_in_a_hang(state, ending)):
            own.append((state, ending))
    first_timeout = min(filter(None, timeouts), default=2**63)
    ended_ns = _ended_from_outside_ns(dead, stopped)
    own = [(s, e) for s, e in own if e.time_ns <= first_timeout and e.time_ns < ended_ns]
    if not own:
        return []
    own = [(s, e) for s, e in own if e.time_ns <= own[0][1].time_ns + _CLEARLY_EARLIER_NS]
    # A launcher answers a crash by killing the rest, and a kill by asking the rest to stop.
    crashed = [(state, ending) for state, ending in own if not outside_kill(ending)]
    killed = [(s, e) for s, e in own if outside_kill(e) in (*KILLS, VANISHED)]
    stopped_ns = min((e.time_ns for _, e in own if outside_kill(e) in ASKED_TO_STOP), default=2**63)
    if crashed:  # unless it did so in its handler of a signal that all got
        return [] if stopped_ns < _first_exit_ns(dead) else crashed
    # How a rank vanished is unknown, and no launcher answers that before it has happened.
    killed = [(s, e) for s, e in killed if e.how != "vanished" or e.time_ns < stopped_ns]
    own = [(s, e) for s, e in own if e.how != "vanished" or e.time_ns < stopped_ns]
    return killed or own


def _first_exit_ns(dead: list[_Dead]) -> int:
    """The earliest moment at which a launcher can have seen a rank fail. 0 if that is unknown."""
    failed, first_stop_ns = [], dict[str, int]()
    for state, ending in dead:
        if outside_kill(ending) not in ASKED_TO_STOP:
            failed.append(state)
        elif noticed_ns := _exit_ns(state, "collector"):
            first_stop_ns.setdefault(state.process.header.host, noticed_ns)

    def last_running_ns(state: RankState) -> int:
        """Exiting takes time. A collector that found it gone only later saw it outlive the stop."""
        stop_ns = first_stop_ns.get(state.process.header.host, 0)
        outlived = 0 < stop_ns < _exit_ns(state, "collector") - _NOTICED_WITHIN_NS
        own_ns = _exit_ns(state, "self")
        return max(own_ns, stop_ns + 1) if own_ns and outlived else own_ns

    return min(map(last_running_ns, failed))


def _exit_ns(state: RankState, by: str) -> int:
    return next((end.time_ns for end in state.process.all(Exit) if end.by == by), 0)


def _stopped_from_outside(job: Alignment) -> _EndingsByPid:
    """Launchers and other processes that are no ranks."""
    return {
        (process.header.host, process.header.pid): ending
        for process in job.trace.processes
        if process.rank is None and process.sees.life and (ending := process.ending)
        if outside_kill(ending) > 0
    }


def _ended_from_outside_ns(dead: list[_Dead], stopped: _EndingsByPid) -> int:
    """From when on deaths follow a signal to the job as a whole, however they look."""
    times = []
    for state, ending in dead:
        process = state.process
        asked = [event.time_ns for event in process.all(AskedToEnd)]
        if parent := stopped.get((process.header.host, process.parent)):
            asked.append(parent.time_ns)
        # A job can outlive a signal, as under nohup.
        times += [time for time in asked if ending.time_ns < time + _GRACE_NS]
    return min(times, default=2**63) - _NOTICED_WITHIN_NS


def failure_of(state: RankState) -> Failure | None:
    """How communication failed on this rank, if it did."""
    if state.failure in (Failure.TIMEOUT, Failure.PEER_LOST):
        return state.failure
    texts = [ending.text] if (ending := state.process.ending) and ending.text else []
    for phase in state.process.mentioning(Phase, "failed"):
        texts += [phase.text] if phase.state == "failed" else []
    for error in _breakdowns(state):
        texts += [] if error.aborted else [error.text]
    for failure in map(classify, texts):
        if failure is not Failure.OTHER:
            return failure
    return None


def device_error_of(state: RankState) -> str:
    """What the rank's driver answered to a question about its marks, if that shows a fault."""
    code = error.code if (error := state.process.latest(DriverError)) else 0
    return f"{_DEVICE_ERRORS[code]} (CUDA error {code})" if code in _DEVICE_ERRORS else ""


def _failed_ns(state: RankState) -> int:
    return state.failed_ns or (state.process.ending.time_ns if state.process.ending else 0)


def _vanished_in_a_hang(state: RankState, ending: Ending) -> bool:
    """It is not known to have been singled out, and the job had stopped before it went."""
    return ending.how == "vanished" and any(wait.is_long for wait in state.holding_waits)


def _gave_up_waiting(job: Alignment, state: RankState) -> bool:
    if not ended_by_watchdog(state) or device_error_of(state):
        return False
    if any(wait.is_long for wait in state.holding_waits):
        return True
    # Without device marks the wait is not on record. It is no less likely than a crash.
    silent = state.idle_ns >= _SHORTEST_TIMEOUT_NS and state.is_long(state.idle_ns)
    return silent and state.completion_unknown and state.rank not in job.wait_graph.roots


def ended_by_watchdog(state: RankState) -> bool:
    """Whether it ended as a timeout would end it: by SIGABRT, or after aborting a communicator."""
    ending = state.process.ending
    if ending is None or ending.clean:
        return False
    if ending.how == "exit":
        return any(error.aborted for error in _breakdowns(state))
    return ending.how == "signal" and ending.signal == signal.SIGABRT


def _breakdowns(state: RankState) -> list[CommError]:
    """Of NCCL communicators. A rank that made a new one has got over the earlier ones."""
    if not (events := state.process.all(CommError)):
        return []
    made = state.process.latest(CommInit)
    return [event for event in events if made is None or event.time_ns >= made.time_ns]


def _is_sweep(job: Alignment, first: list[_Dead]) -> bool:
    """Whether the job as a whole was ended, by its owner or a time limit."""
    earliest = first[0][1]
    way = outside_kill(earliest)
    if not first[0][0].process.sees.life:
        return way in ASKED_TO_STOP
    was_hung = any(
        wait.is_long and wait.call.issued_ns + SECOND < earliest.time_ns
        for state in job.ranks.values()
        for wait in state.holding_waits
    )
    if was_hung and way in ASKED_TO_STOP:
        return True

    def ended_alike(state: RankState) -> bool:
        if (ending := state.process.ending) is None:
            return False
        same_way = way in (outside_kill(ending), ending.signal) or outside_kill(ending) == VANISHED
        return same_way and abs(ending.time_ns - earliest.time_ns) < _TOGETHER_NS

    present = [state for state in job.ranks.values() if not state.left_cleanly]
    alike = {state for state in present if ended_alike(state)}
    # A trace that just stops shows nothing: its collector may have been killed with it.
    silent = {
        state
        for state in present
        if state.process.ending is None and state.until_ns < earliest.time_ns + SECOND // 4
    }
    survivors = [state for state in present if state not in alike and state not in silent]
    if way and (silent or job.unseen_ranks) and (way in ASKED_TO_STOP or not survivors):
        return True  # or it is a launcher's answer to a death that is not on record
    if len(alike) < 2:
        return way in ASKED_TO_STOP and not survivors
    if was_hung:
        return all(failure_of(state) is Failure.PEER_LOST for state in survivors)
    if way in ASKED_TO_STOP:
        return len(first) > 1 or not survivors
    # The later ones saw a peer go, so they were not killed at the same moment.
    return not survivors and 2 * len(first) > len(alike)
