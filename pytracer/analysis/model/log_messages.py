"""What the logs among the evidence state outright, in the order of their text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from pytracer.trace.events import Description, Exit, Frame, Raised, Stated
from pytracer.trace.process import Process

# Output that only ranks which had found each other can print.
RUNNING = ("training", "work_timeout", "dump_signal", "notify_timeout", "saving", "timeout")
TIMEOUTS = ("work_timeout", "dump_signal", "notify_timeout", "timeout", "watchdog_stuck")
_WENT_ON = ("training", "finished", "worker_exit", "job_exit", "resumed")
_NUMBERS = ("seq", "index", "other", "timeout", "numel_in", "theirs", "count")


class Details(msgspec.Struct, frozen=True):
    """The parts of a message that rules read. ingest/messages.py says which has which."""

    seq: int | None = None
    index: int | None = None  # a rank within a group
    other: int = 0
    timeout: int | None = None  # in milliseconds
    numel_in: int | None = None
    theirs: int = 0
    count: int = 0
    op: str = ""
    call: str = ""
    other_call: str = ""
    state: str = ""
    why: str = ""
    host: str = ""
    then_silence: bool = False
    stack: tuple[Frame, ...] = ()
    of: str = ""  # what a loss is of, as in `eval_loss`
    at: str = ""  # the time of a step
    # Of a progress bar.
    title: str = ""
    done: str = ""
    total: str = ""
    elapsed: str = ""
    rate: str = ""


@dataclass(frozen=True, eq=False)
class LogMessage:
    process: Process  # who printed it, or whose end it reports
    event: Stated | Raised | Exit

    @property
    def what(self) -> str:
        """A message's name in ingest/messages.py, or `exception` or `exit`."""
        return self.event.what if isinstance(self.event, Stated) else self.event.NAME

    @property
    def rank(self) -> int | None:
        return self.process.rank

    @property
    def host(self) -> str:
        """That printed it, where the log shows it."""
        return (
            self.event.host if isinstance(self.event, Stated) else ""
        ) or self.process.header.host

    @property
    def last(self) -> int:
        """The order of its last repetition."""
        return max(self.event.order, self.event.last if isinstance(self.event, Stated) else 0)

    @property
    def named(self) -> tuple[int, ...]:
        """The ranks that it points at."""
        return self.event.named if isinstance(self.event, Stated) else ()

    @property
    def parts(self) -> dict[str, Any]:
        """As printed, to fill a template with."""
        return self.event.fields if isinstance(self.event, Stated) else {}

    @cached_property
    def details(self) -> Details:
        numbers = {name: int(self.parts[name]) for name in _NUMBERS if name in self.parts}
        return msgspec.convert(self.parts | numbers, Details)

    @property
    def raised(self) -> Raised:
        return self.event if isinstance(self.event, Raised) else Raised()

    @property
    def exit(self) -> Exit:
        return self.event if isinstance(self.event, Exit) else Exit(how="exit")

    @property
    def text(self) -> str:
        return self.raised.text

    @property
    def whole_text(self) -> str:
        return f"{self.raised.text} {self.raised.detail}"

    @property
    def stack(self) -> tuple[Frame, ...]:
        return self.raised.stack or self.details.stack

    def precedes(self, other: LogMessage) -> bool:
        """Only lines of one file have an order."""
        return self.event.file == other.event.file and self.event.order < other.event.order


class LogMessages:
    def __init__(self, processes: Sequence[Process]):
        logged = [process for process in processes if not process.sees.process]
        self._exist = bool(logged)
        self.commands = [known.command for p in logged for known in p.all(Description)]
        self._by_what: dict[str, list[LogMessage]] = defaultdict(list)
        for process in logged:
            events: list[Stated | Raised | Exit]
            events = [*process.all(Stated), *process.all(Raised), *process.all(Exit)]
            for event in events:
                message = LogMessage(process, event)
                self._by_what[message.what].append(message)

    def __bool__(self) -> bool:
        return self._exist

    def __call__(self, *whats: str) -> list[LogMessage]:
        found = (message for what in whats for message in self._by_what.get(what, ()))
        return sorted(found, key=lambda message: message.event.order)

    def follows(self, message: LogMessage, *whats: str) -> bool:
        """Whether one of these comes after the last time that `message` was printed."""
        file = message.event.file
        return any(other.event.file == file and other.last > message.last for other in self(*whats))

    def preceded(self, message: LogMessage, *whats: str) -> bool:
        return any(other.precedes(message) for other in self(*whats))

    @cached_property
    def job_failed(self) -> bool:
        """Whether anything says that the job, and not just a call, ended badly."""
        return bool(self._failures)

    @cached_property
    def _failures(self) -> list[LogMessage]:
        ended = self("exit", "launcher_stop", "aborted", "work_timeout", "peer_lost")
        return [*ended, *(message for message in self("exception") if message.raised.unhandled)]

    @cached_property
    def _stop_from_outside(self) -> LogMessage | None:
        """The signal that ended a job in which nothing had failed before."""
        stops = self("cancelled", "time_limit", "hangup")[:1]
        return next((stop for stop in stops if all(map(stop.precedes, self._failures))), None)

    @cached_property
    def trains_on(self) -> bool:
        """Whether it shows steps, and no trouble."""
        return bool(self("training")) and not (self.job_failed or self(*TIMEOUTS))

    def was_survived(self, message: LogMessage) -> bool:
        """Buffered output often comes after the error that ended a job, so both are needed."""
        stop = self._stop_from_outside
        could_be = not self.job_failed or (stop and message.precedes(stop))
        return bool(could_be) and self.follows(message, *_WENT_ON)
