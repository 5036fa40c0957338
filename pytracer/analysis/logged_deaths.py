"""Which of the deaths in a log had a cause of their own. The first to be reported seldom has."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, replace

from pytracer.analysis.deaths import ASKED_TO_STOP
from pytracer.analysis.failures import is_aftermath, is_communication_error
from pytracer.analysis.finding import Confidence
from pytracer.analysis.stated_causes import CAUSES
from pytracer.analysis.statements import TIMEOUTS, Statement, Statements

_STOPPED = re.compile(r"[\w.]*(KeyboardInterrupt|SignalException|ActorDiedError|RayActorError)")
_FATAL = re.compile(r"out of memory|CUDA error|EL0004|DataLoader worker", re.IGNORECASE)
_LAUNCHER_FILE = re.compile(
    r"torch/distributed/(run\.py|launch|elastic/(agent|rendezvous))|deepspeed/launcher/|"
    r"accelerate/commands/"
)
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL)
# An abort is how torch's watchdog ends a victim.
_SAY_NOTHING = (*ASKED_TO_STOP, signal.SIGKILL, signal.SIGABRT)
_PEER_TROUBLE = (*TIMEOUTS, "peer_lost", "aborted", "id_wait", "store_wait", "link_timeout")
_CUE_CHARS = 50


@dataclass(frozen=True)
class Death:
    statements: list[Statement]  # the first says how; all of them died alike
    confidence: Confidence
    ranks: tuple[int, ...]  # only suspects when the confidence is "possible"


def first_logged_death(said: Statements) -> Death | None:
    raised, crashed = _own_exceptions(said), _crashes(said)
    if raised and not (crashed and crashed[0].precedes(raised[0])):
        return _by_exception(said, raised)
    killed = said("host_memory", "node_failure")
    killed = [s for s in killed if not said.preceded(s, *TIMEOUTS) and not said.was_survived(s)]
    if crashed:
        alike = [s for s in crashed if signal_of(s) == signal_of(crashed[0])]
        return Death([*alike, *killed], "proven", _ranks(alike))
    if killed:
        return Death(killed, "likely", ())
    return _unexplained(said)


def signal_of(statement: Statement) -> int:
    """The signal in an `exit`, also where a shell has turned it into a status."""
    code = int(statement.fields.get("code", 0))
    if statement.fields.get("how") == "signal":
        return code
    return code - 128 if 128 < code < 160 else 256 - code if 240 < code < 255 else 0


def _ranks(statements: list[Statement]) -> tuple[int, ...]:
    return tuple(sorted({s.rank for s in statements if s.rank is not None}))


def _own_exceptions(said: Statements) -> list[Statement]:
    first_trouble: dict[int | None, Statement] = {}
    for statement in said(*_PEER_TROUBLE):
        first_trouble.setdefault(statement.rank, statement)
    for statement in said("exception"):  # what a rank raises next is only its clean-up failing
        if statement.rank is not None and is_communication_error(statement.text):
            earlier = first_trouble.setdefault(statement.rank, statement)
            first_trouble[statement.rank] = min(earlier, statement, key=lambda s: s.order)
    timeouts, faults = said(*TIMEOUTS)[:1], said(*CAUSES, "heartbeat", "fingerprints")[:1000]
    timed_out = {s.rank for s in said("work_timeout")} - {None}

    def is_own(raised: Statement) -> bool:
        if is_communication_error(raised.text) or _STOPPED.match(raised.text):
            return False
        if timeouts and is_aftermath(raised.text):
            return False
        extent = int(raised.fields.get("extent", 0)) + _CUE_CHARS * (not raised.stack)
        if any(0 <= fault.order - raised.order <= extent for fault in faults):
            return False  # its text is a message that says more
        if raised.rank is None:
            return not any(s.precedes(raised) for s in first_trouble.values())
        own = first_trouble.get(raised.rank)
        if own and own.order < raised.order + _CUE_CHARS:
            return False
        # Once a collective has been aborted, ranks compute on garbage.
        return not (timeouts and timeouts[0].precedes(raised) and raised.rank in timed_out)

    return [s for s in said("exception") if _ended_a_rank(said, s) and is_own(s)]


def _ended_a_rank(said: Statements, raised: Statement) -> bool:
    stack = raised.stack
    if raised.fields.get("chained") or any(_LAUNCHER_FILE.search(f.file) for f in stack):
        return False
    if raised.fields.get("unhandled"):
        return True
    return (bool(stack) or bool(_FATAL.search(raised.text))) and not said.was_survived(raised)


def _by_exception(said: Statements, raised: list[Statement]) -> Death:
    first = next((s for s in raised if s.rank is not None), raised[0])
    alike = [first, *(s for s in raised if s is not first and _class(s) == _class(first))]
    ranks = _ranks(alike)
    late = said.preceded(first, *TIMEOUTS)
    if ranks:
        return Death(alike, "likely" if late else "proven", ranks)
    # If nobody failed because of a peer, the ranks that exited with an error are those that raised.
    failed = [s for s in said("exit") if not signal_of(s) and s.rank is not None]
    if failed and not said(*_PEER_TROUBLE) and len({_class(s) for s in raised}) == 1:
        return Death([*alike, *failed], "likely", _ranks(failed))
    return Death(alike, "likely", ())


def _class(raised: Statement) -> str:
    return "memory" if "out of memory" in raised.text else raised.text.partition(":")[0]


def _crashes(said: Statements) -> list[Statement]:
    """Launchers and schedulers kill what does not stop, and an abort after a timeout can crash."""
    timeouts, cancelled = said(*TIMEOUTS), said("cancelled")
    victims = {s.rank for s in said(*_PEER_TROUBLE)} - {None}
    exits = said("exit")
    ended_steps = [s for s in exits if s.fields.get("by") == "scheduler" and not signal_of(s)][:1]

    def is_own(ended: Statement) -> bool:
        if ended.fields.get("by") == "launcher's signal" or ended.rank in victims:
            return False
        if signal_of(ended) == signal.SIGKILL and not said("host_memory"):
            return not any(s.precedes(ended) for s in (*timeouts[:8], *cancelled[:8], *ended_steps))
        return not any(s.precedes(ended) for s in timeouts[:8])

    return [s for s in exits if signal_of(s) in _CRASHES and is_own(s)]


def _unexplained(said: Statements) -> Death | None:
    """A bare exit status: some rank failed, but it may only have followed another."""
    if said(*_PEER_TROUBLE, *CAUSES, "heartbeat", "fingerprints", "library_error", "cancelled"):
        return None
    if any(is_communication_error(s.text) or _STOPPED.match(s.text) for s in said("exception")):
        failed = []
    else:
        failed = [s for s in said("exit") if signal_of(s) not in _SAY_NOTHING]
    found = failed or [replace(s, rank=None) for s in said("worker_died")]
    return Death(found, "possible", _ranks(found)) if found else None
