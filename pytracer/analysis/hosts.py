"""The job's processes as a family tree: launchers, ranks and their workers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from pytracer.analysis.deaths import outside_kill
from pytracer.analysis.job import Job
from pytracer.analysis.snapshots import Snapshot, snapshot_from
from pytracer.launchers import assigned_rank, is_launcher, is_python, program_of
from pytracer.trace.process import Event, Process
from pytracer.trace.trace import Trace

_STOPS_TOGETHER_NS = 3_000_000_000


@dataclass(eq=False)
class Task:
    """One process of the operating system. A trace and a snapshot may both describe it."""

    sources: list[Process]
    parent: Task | None = None
    children: list[Task] = field(default_factory=list)
    active_ns: int = 0  # when it last made a call or entered a phase

    @property
    def process(self) -> Process:
        return self.sources[0]

    @property
    def host(self) -> str:
        return self.process.header.host

    @property
    def pid(self) -> int:
        return self.process.header.pid

    def events(self, name: str) -> list[Event]:
        found = [event for source in self.sources for event in source.named(name)]
        return sorted(found, key=lambda event: event.time_ns)

    @cached_property
    def facts(self) -> dict[str, Any]:
        return {key: value for e in self.events("process") for key, value in e.data.items()}

    @cached_property
    def command(self) -> list[str]:
        return [str(word) for word in self.facts.get("command", ())]

    @cached_property
    def environment(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.facts.get("environment", {}).items()}

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.facts.get("versions", {}).items()}

    @cached_property
    def is_launcher(self) -> bool:
        return bool(self.events("launch")) or is_launcher(self.command)

    @property
    def is_fork(self) -> bool:
        return self.parent is not None and self.parent.command == self.command

    @cached_property
    def declared_rank(self) -> int | None:
        return next((source.rank for source in self.sources if source.rank is not None), None)

    @cached_property
    def rank(self) -> int | None:
        """Also for a process that was started as a rank and has made no process group yet."""
        if self.declared_rank is not None:
            return self.declared_rank
        assigned = assigned_rank(self.environment)
        if assigned is None or not self._may_be_rank or self.process.header.origin == "log":
            return None
        if assigned[1] < 2 and "torch" not in self.versions:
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

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        return [snapshot_from(event) for event in self.events("snapshot")]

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
        own = self.process.last("shutdown") or self.process.ending
        return own is not None and any(
            outside_kill(ending) > 0 and ending.time_ns < own.time_ns + _STOPS_TOGETHER_NS
            for task in self.ancestors()
            if (ending := task.process.ending)
            and self.snapshots
            and ending.time_ns > self.snapshots[-1].time_ns
        )

    def snapshot_with(self, other: Snapshot) -> Snapshot | None:
        return next((own for own in self.snapshots if own.round == other.round), None)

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

    @property
    def command_evidence(self) -> str:
        return f"  command: {' '.join(self.command)[:200]}"

    @property
    def name(self) -> str:
        """`rank 2`, or `torchrun (pid 4312)`."""
        if self.rank is not None:
            return f"rank {self.rank}"
        program = program_of(self.command) or "a process"
        return f"{program} (pid {self.pid})" if self.pid else program


class Hosts:
    def __init__(self, trace: Trace):
        self._by_pid: dict[tuple[str, int | str], Task] = {}
        # A trace says more of a process than a snapshot does, so it leads.
        for process in sorted(trace.processes, key=lambda p: p.header.origin != "trace"):
            header = process.header
            key = header.host, header.pid or f"{id(process)}"
            self._by_pid.setdefault(key, Task([])).sources.append(process)
        self.tasks = list(self._by_pid.values())
        for task in self.tasks:
            # The first on record, since an orphan gets a new one.
            parents = (e.data["parent"] for e in task.events("process") if "parent" in e.data)
            parent = self.find(task.host, int(next(parents, 0)))
            if parent and parent is not task and task not in parent.ancestors():
                task.parent = parent
                parent.children.append(task)
        for task in self.tasks:
            began = [e for e in task.events("phase") if e.data.get("state") != "failed"]
            if task.was_interrupted:
                began = [e for e in began if e.data.get("name") != "destroy_process_group"]
            task.active_ns = max((event.time_ns for event in began), default=0)

    def find(self, host: str, pid: int) -> Task | None:
        return self._by_pid.get((host, pid))

    def cover(self, job: Job) -> bool:
        """Whether every rank of the world was seen, if only as a process."""
        return all(rank in self.ranks for rank in job.unseen_ranks)

    @cached_property
    def ranks(self) -> dict[int, Task]:
        """In rank order. A process that said it is a rank beats one that was only started so."""
        ordered = sorted(
            self.tasks,
            key=lambda task: (
                task.declared_rank is not None,
                task.process.header.origin != "log",
                task.process.header.started_ns,
            ),
        )
        return dict(sorted({t.rank: t for t in ordered if t.rank is not None}.items()))


_BY_JOB: WeakKeyDictionary[Job, Hosts] = WeakKeyDictionary()


def hosts_of(job: Job) -> Hosts:
    if job not in _BY_JOB:
        hosts = _BY_JOB[job] = Hosts(job.trace)
        for rank, state in job.ranks.items():
            # A call that fails ends a wait, but the snapshot still shows why it failed.
            if (task := hosts.ranks.get(rank)) and state.failure is None:
                task.active_ns = max(task.active_ns, state.active_ns)
    return _BY_JOB[job]
