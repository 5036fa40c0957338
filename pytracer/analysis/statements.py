"""What the logs among the evidence state outright, in the order of their text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pytracer.analysis.finding import Finding
from pytracer.analysis.job import Job
from pytracer.trace.process import Event, Frame, Process, frames_from

# Output that only ranks which had found each other can print.
RUNNING = ("training", "work_timeout", "dump_signal", "notify_timeout", "saving", "timeout")
TIMEOUTS = ("work_timeout", "dump_signal", "notify_timeout", "timeout", "watchdog_stuck")
AFTER_TRACED_FINDINGS = 2**63 - 1  # a `began_ns`: of two findings of a kind, the traced one wins
_MOST_QUOTES = 4


@dataclass(frozen=True, eq=False)
class Statement:
    what: str  # a message's name in ingest/messages.py, or `exception` or `exit`
    rank: int | None  # who printed it, or whose end it reports
    process: Process
    quote: str
    file: str
    order: int
    last: int  # the order of its last repetition
    named: tuple[int, ...]  # the ranks that it points at
    fields: Mapping[str, Any]

    @property
    def text(self) -> str:
        return str(self.fields.get("text", ""))

    @property
    def stack(self) -> tuple[Frame, ...]:
        return frames_from(self.fields.get("stack", ()))

    def precedes(self, other: Statement) -> bool:
        """Only lines of one file have an order."""
        return self.file == other.file and self.order < other.order


class Statements:
    def __init__(self, processes: Sequence[Process]):
        self.from_logs = any(process.header.origin == "log" for process in processes)
        self.only_logs = all(process.header.origin == "log" for process in processes)
        self._by_what: dict[str, list[Statement]] = defaultdict(list)
        for process in (p for p in processes if p.header.origin == "log"):
            for event in (e for e in process.events if e.name in ("stated", "exception", "exit")):
                statement = _statement(process, event)
                self._by_what[statement.what].append(statement)

    def __call__(self, *whats: str) -> list[Statement]:
        found = (s for what in whats for s in self._by_what.get(what, ()))
        return sorted(found, key=lambda statement: statement.order)

    def follows(self, statement: Statement, *whats: str) -> bool:
        """Whether one of these comes after the last time that `statement` was printed."""
        return any(s.file == statement.file and s.last > statement.last for s in self(*whats))

    def preceded(self, statement: Statement, *whats: str) -> bool:
        return any(s.precedes(statement) for s in self(*whats))

    @cached_property
    def job_failed(self) -> bool:
        """Whether anything says that the job, and not just a call, ended badly."""
        ended = self("exit", "launcher_stop", "aborted", "work_timeout", "peer_lost")
        return bool(ended) or any(s.fields.get("unhandled") for s in self("exception"))

    def was_survived(self, statement: Statement) -> bool:
        """Buffered output often comes after the error that ended a job, so both are needed."""
        return not self.job_failed and self.follows(statement, "training", "finished")


def _statement(process: Process, event: Event) -> Statement:
    data = event.data
    order = int(data.get("order", 0))
    return Statement(
        what=str(data.get("what", event.name)),
        rank=process.rank,
        process=process,
        quote=str(data.get("quote", "")),
        file=str(data.get("file", "")),
        order=order,
        last=int(data.get("last", order)),
        named=tuple(map(int, data.get("named", ()))),
        fields=data.get("fields", data),
    )


_READ: WeakKeyDictionary[Job, Statements] = WeakKeyDictionary()


def statements_of(job: Job) -> Statements:
    if job not in _READ:
        _READ[job] = Statements(job.trace.processes)
    return _READ[job]


def quotes(statements: Sequence[Statement], most: int = _MOST_QUOTES) -> tuple[str, ...]:
    """One for each line, though a line can hold several statements."""
    by_line = {s.quote.partition(": ")[0]: s.quote for s in reversed(statements[: most * 8])}
    order = dict.fromkeys(s.quote.partition(": ")[0] for s in statements[: most * 8])
    return tuple(by_line[line] for line in order)[:most]


def with_position(job: Job, finding: Finding) -> Finding:
    """Adds the lowest position that is known to be unfinished."""
    first = next((blockage for blockage in job.wait_graph.stalled if blockage.seq), None)
    finding = replace(finding, began_ns=AFTER_TRACED_FINDINGS)
    return replace(finding, group=first.group.ref, seq=first.seq) if first else finding


def trace_next_time(job: Job) -> str:
    """With the job's own command, where a log shows a short one."""
    events = (
        e for p in job.trace.processes if p.header.origin == "log" for e in p.named("process")
    )
    commands = (" ".join(map(str, event.data.get("command", ()))) for event in events)
    command = next((c for c in commands if ".py" in c and len(c) <= 160), "COMMAND")
    return f"Trace the next run, on every node: pytracer run -- {command}"
