"""The job's processes as a family tree: launchers, ranks and their workers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import asdict

from pytracer.analysis.model.state import SECOND, outside_kill
from pytracer.common.cached import cached_property
from pytracer.common.launchers import assigned_rank, is_launcher, is_python
from pytracer.trace.events import Description, Fact, Launch, Phase, Shutdown
from pytracer.trace.process import Process
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import Trace

_Fact = TypeVar("_Fact", bound=Fact)
_STOPS_TOGETHER_NS = 3 * SECOND
_UNDESCRIBED = Description()
_TIME, _PARENT = attrgetter("time_ns"), attrgetter("parent")


class Task:
    """One process of the operating system. A trace and a snapshot may both describe it."""

    def __init__(self, sources: list[Process]):
        self.sources, self.process = sources, sources[0]
        self.host, self.pid = self.process.header.host, self.process.header.pid
        self.description = _merged(self.all(Description))
        self.command, self.environment = self.description.command, self.description.environment
        self.snapshots = self.all(Snapshot)
        self.is_launcher = bool(self.all(Launch)) or is_launcher(self.command)
        ranks = [source.rank for source in sources if source.rank is not None]
        self.declared_rank = ranks[0] if ranks else None
        self.parent: Task | None = None
        self.children: list[Task] = []
        self.active_ns = 0  # when it last made a call or entered a phase

    def all(self, kind: type[_Fact]) -> list[_Fact]:
        found: list[_Fact] = []
        for source in self.sources:
            found += source.all(kind)
        return sorted(found, key=_TIME) if len(found) > 1 else found

    @property
    def is_worker(self) -> bool:
        return self.is_fork or "--multiprocessing-fork" in self.command

    @property
    def is_fork(self) -> bool:
        return self.parent is not None and self.parent.command == self.command

    @property
    def rank(self) -> int | None:
        return self._assigned_rank if self.declared_rank is None else self.declared_rank

    @cached_property
    def _assigned_rank(self) -> int | None:
        """Of a process that was started as a rank and has made no process group yet."""
        assigned = assigned_rank(self.environment)
        if assigned is None or not self._may_be_rank or not self.process.sees.process:
            return None
        if assigned[1] < 2 and "torch" not in self.description.versions:
            return None  # such as a submitter that is itself a one-task step
        if any(
            task.declared_rank is not None or task.is_launcher for task in self.descendants()
        ) or any(
            task.declared_rank is not None
            or (task._may_be_rank and assigned_rank(task.environment) == assigned)
            for task in self.ancestors()
        ):
            return None
        return assigned[0]

    @property
    def _may_be_rank(self) -> bool:
        return is_python(self.command) and not self.is_launcher

    @property
    def snapshot(self) -> Snapshot | None:
        """The latest, unless the process has gone on since."""
        ending = self.process.ending
        if not self.snapshots or (ending and ending.clean and not self.was_interrupted):
            return None
        return self.snapshots[-1] if self.snapshots[-1].time_ns >= self.active_ns else None

    @cached_property
    def was_interrupted(self) -> bool:
        """It ended as its launcher was told to stop. Many ranks catch that, and exit with 0."""
        own = self.process.latest(Shutdown) or self.process.ending
        return own is not None and any(
            outside_kill(ending) > 0 and ending.time_ns < own.time_ns + _STOPS_TOGETHER_NS
            for task in self.ancestors()
            if (ending := task.process.ending)
            and self.snapshots
            and ending.time_ns > self.snapshots[-1].time_ns
        )

    def snapshot_with(self, other: Snapshot) -> Snapshot | None:
        return next((own for own in self.snapshots if own.round == other.round), None)

    def unchanged_ns(self, snapshot: Snapshot) -> int:
        """For how long the snapshots up to this one have shown its stack."""
        earlier = (
            s for s in reversed(self.snapshots) if self.active_ns <= s.time_ns <= snapshot.time_ns
        )
        same = takewhile(lambda own: own.stack and own.stack == snapshot.stack, earlier)
        return max((snapshot.time_ns - own.time_ns for own in same), default=0)

    def ancestors(self) -> Iterator[Task]:
        task = self.parent
        while task is not None:
            yield task
            task = task.parent

    def descendants(self) -> Iterator[Task]:
        pending = list(self.children)
        for task in pending:
            pending += task.children
            yield task


def _merged(events: list[Description]) -> Description:
    """Later events add to earlier ones."""
    if len(events) < 2:
        return events[0] if events else _UNDESCRIBED
    known = (pair for event in events for pair in asdict(event).items())
    return Description(**{name: value for name, value in known if value})


def _last_phase_ns(task: Task, source: Process) -> int:
    for phase in source.backwards(Phase):
        is_forced = phase.name == "destroy_process_group" and task.was_interrupted
        if phase.state != "failed" and not is_forced:
            return phase.time_ns
    return 0


class ProcessTree:
    def __init__(self, trace: Trace):
        sources: dict[tuple[str, int | str], list[Process]] = defaultdict(list)
        # A trace says more of a process than a snapshot does, so it leads.
        for process in sorted(trace.processes, key=lambda p: not p.sees.life):
            sources[process.header.host, process.header.pid or f"{id(process)}"].append(process)
        self._by_pid = {key: Task(own) for key, own in sources.items()}
        self.tasks = list(self._by_pid.values())
        for task in self.tasks:
            parent = self.find(task.host, next(filter(None, map(_PARENT, task.sources)), 0))
            if parent and parent is not task and task not in parent.ancestors():
                task.parent = parent
                parent.children.append(task)
        for task in self.tasks:
            task.active_ns = max([_last_phase_ns(task, source) for source in task.sources])

    def find(self, host: str, pid: int) -> Task | None:
        return self._by_pid.get((host, pid))

    @cached_property
    def ranks(self) -> dict[int, Task]:
        """In rank order. A process that said it is a rank beats one that was only started so."""
        ordered = sorted(
            self.tasks,
            key=lambda task: (
                task.declared_rank is not None,
                task.process.sees.process,
                task.process.header.started_ns,
            ),
        )
        return dict(sorted({t.rank: t for t in ordered if t.rank is not None}.items()))
