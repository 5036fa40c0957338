"""Which of the deaths in a log had a cause of their own. The first to be reported seldom has."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from pytracer.analysis.finding import Confidence
from pytracer.analysis.model.error_kinds import (
    Failure,
    classify,
    is_aftermath,
    is_communication_error,
    is_own_device_error,
)
from pytracer.analysis.model.log_meanings import MEANINGS
from pytracer.analysis.model.log_messages import TIMEOUTS, LogMessage, LogMessages
from pytracer.analysis.model.state import ASKED_TO_STOP
from pytracer.common.patterns import lazy_pattern

_STOPPED = lazy_pattern(r"[\w.]*(KeyboardInterrupt|SignalException|ActorDiedError|RayActorError)")
_FATAL = lazy_pattern(r"out of memory|CUDA error|EL0004|DataLoader worker", re.IGNORECASE)
_LAUNCHER_FILE = lazy_pattern(
    r"torch/distributed/(run\.py|launch|elastic/(agent|rendezvous))|deepspeed/launcher/|"
    r"accelerate/commands/"
)
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)
# An abort is how torch's watchdog ends a victim.
_SAY_NOTHING = (*ASKED_TO_STOP, signal.SIGKILL, signal.SIGABRT)
_PEER_TROUBLE = (*TIMEOUTS, "peer_lost", "aborted", "id_wait", "store_wait", "link_timeout")
_SAY_MORE = (*MEANINGS.keys() - {"npu_list", "npu_absent"}, "heartbeat", "fingerprints")
_CUE_CHARS = 50


class LoggedDeath(NamedTuple):
    messages: list[LogMessage]  # the first says how; all of them died alike
    confidence: Confidence
    ranks: tuple[int, ...]  # only suspects when the confidence is "possible"


def first_logged_death(logs: LogMessages) -> LoggedDeath | None:
    raised, crashed = _own_exceptions(logs), _crashes(logs)
    if raised and not (crashed and crashed[0].precedes(raised[0])):
        return _by_exception(logs, raised)
    killed = logs("host_memory", "node_failure")
    killed = [s for s in killed if not logs.preceded(s, *TIMEOUTS) and not logs.was_survived(s)]
    if crashed:
        alike = [s for s in crashed if signal_of(s) == signal_of(crashed[0])]
        return LoggedDeath([*alike, *killed], "proven", _ranks(alike))
    if killed:
        return LoggedDeath(killed, "likely", ())
    return _unexplained(logs)


def signal_of(message: LogMessage) -> int:
    """The signal in an `exit`, also where a shell has turned it into a status."""
    code = message.exit.code
    if message.exit.how == "signal":
        return code
    return code - 128 if 128 < code < 160 else 256 - code if 240 < code < 255 else 0


def _ranks(messages: list[LogMessage]) -> tuple[int, ...]:
    return tuple(sorted({s.rank for s in messages if s.rank is not None}))


def _own_exceptions(logs: LogMessages) -> list[LogMessage]:
    first_trouble: dict[int | None, LogMessage] = {}
    for message in logs(*_PEER_TROUBLE):
        first_trouble.setdefault(message.rank, message)
    for message in logs("exception"):  # what a rank raises next is only its clean-up failing
        if message.rank is not None and _only_waited(message):
            earlier = first_trouble.setdefault(message.rank, message)
            first_trouble[message.rank] = min(earlier, message, key=lambda s: s.event.order)
    timeouts, faults = logs(*TIMEOUTS)[:1], logs(*_SAY_MORE)[:1000]
    timed_out = {s.rank for s in logs("work_timeout")} - {None}

    def is_own(error: LogMessage) -> bool:
        if _only_waited(error) or _STOPPED.match(error.text):
            return False
        came_first = is_own_device_error(error.whole_text) and not logs.preceded(error, *TIMEOUTS)
        if timeouts and is_aftermath(error.text) and not came_first:
            return False
        extent = error.raised.extent + _CUE_CHARS * (not error.stack)
        inside = (f for f in faults if 0 <= f.event.order - error.event.order <= extent)
        if any(None in (f.rank, error.rank) or f.rank == error.rank for f in inside):
            return False  # its text is a message that says more
        if error.rank is None:
            return not any(s.precedes(error) for s in first_trouble.values())
        own = first_trouble.get(error.rank)
        if own and own.event.order < error.event.order + _CUE_CHARS:
            return False
        # Once a collective has been aborted, ranks compute on garbage.
        return not (timeouts and timeouts[0].precedes(error) and error.rank in timed_out)

    return [s for s in logs("exception") if _ended_a_rank(logs, s) and is_own(s)]


def _only_waited(error: LogMessage) -> bool:
    whole = error.whole_text
    if is_own_device_error(whole) or "out of memory" in error.text:
        return False
    return is_communication_error(error.text) or classify(whole) is not Failure.OTHER


def _ended_a_rank(logs: LogMessages, error: LogMessage) -> bool:
    stack = error.stack
    if error.raised.chained or any(_LAUNCHER_FILE.search(f.file) for f in stack):
        return False
    if error.raised.unhandled:
        return True
    return (bool(stack) or bool(_FATAL.search(error.text))) and not logs.was_survived(error)


def _by_exception(logs: LogMessages, raised: list[LogMessage]) -> LoggedDeath:
    first = next((s for s in raised if s.rank is not None), raised[0])
    alike = [first, *(s for s in raised if s is not first and _class(s) == _class(first))]
    ranks = _ranks(alike)
    late = logs.preceded(first, *TIMEOUTS)
    if ranks:
        return LoggedDeath(alike, "likely" if late else "proven", ranks)
    # If nobody failed because of a peer, the ranks that exited with an error are those that raised.
    failed = [s for s in logs("exit") if not signal_of(s) and s.rank is not None]
    if failed and not logs(*_PEER_TROUBLE) and len({_class(s) for s in raised}) == 1:
        return LoggedDeath([*alike, *failed], "likely", _ranks(failed))
    return LoggedDeath(alike, "likely", ())


def _class(raised: LogMessage) -> str:
    return "memory" if "out of memory" in raised.text else raised.text.partition(":")[0]


def _crashes(logs: LogMessages) -> list[LogMessage]:
    """Launchers and schedulers kill what does not stop, and an abort after a timeout can crash."""
    timeouts, cancelled = logs(*TIMEOUTS), logs("cancelled")
    victims = {s.rank for s in logs(*_PEER_TROUBLE)} - {None}
    exits = logs("exit")
    ended_steps = [s for s in exits if s.exit.by == "scheduler" and not signal_of(s)][:1]

    def is_own(ended: LogMessage) -> bool:
        if ended.exit.by == "launcher's signal" or ended.rank in victims:
            return False
        if signal_of(ended) == signal.SIGKILL and not logs("host_memory"):
            return not any(s.precedes(ended) for s in (*timeouts[:8], *cancelled[:8], *ended_steps))
        return not any(s.precedes(ended) for s in timeouts[:8])

    return [s for s in exits if signal_of(s) in _CRASHES and is_own(s)]


def _unexplained(logs: LogMessages) -> LoggedDeath | None:
    """A bare exit status: some rank failed, but it may only have followed another."""
    if logs(*_PEER_TROUBLE, *MEANINGS, "heartbeat", "fingerprints", "library_error", "cancelled"):
        return None
    if any(_only_waited(s) or _STOPPED.match(s.text) for s in logs("exception")):
        failed = []
    else:
        failed = [s for s in logs("exit") if signal_of(s) not in _SAY_NOTHING]
    found = failed or logs("worker_died")
    return LoggedDeath(found, "possible", _ranks(failed)) if found else None
