"""`pytracer snapshot`: reads running processes once, and makes a trace of each job among them."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from pytracer.analysis.model.processes.stack_location import since_fork
from pytracer.analysis.model.processes.tree import ProcessTree, Task
from pytracer.capture.process_facts import describe_process
from pytracer.collector.identity import header_of, run_id
from pytracer.common.errors import PytracerError
from pytracer.common.launchers import assigned_rank, option
from pytracer.probe.background import in_background
from pytracer.probe.devices import read_devices
from pytracer.probe.snapshot import Effort, take_snapshot
from pytracer.probe.stacks import read_spawn_indices
from pytracer.trace.process import Event, Process
from pytracer.trace.trace import Trace
from pytracer.trace.write import write_process

_EFFORT = Effort(samples=5, seconds=2, patience=20, native_seconds=10)
_SPAWNED = "rank numbers are those of torch.multiprocessing.spawn, which count from 0 on each node"


def snapshot_jobs(processes: Sequence[psutil.Process]) -> list[Trace]:
    devices = in_background(read_devices)
    described = _read(processes)
    tasks = ProcessTree(Trace(described)).tasks
    jobs = _sort_into_jobs(tasks, _identities(tasks))
    reports = [Event("devices", time.time_ns(), report) for report in devices.result()]
    return [job.trace(reports, alone=len(jobs) == 1) for job in jobs]


def save(trace: Trace, directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for process in trace.processes:
            role = "process" if process.rank is None else f"rank{process.rank}"
            host, pid = re.sub(r"[^\w.]", "_", process.header.host), process.header.pid
            name = f"snapshot-{role}-{host}-{pid}-{process.last_seen_ns // 1_000_000}.arrow"
            write_process(directory / name, process)
    except OSError as error:
        raise PytracerError(f"cannot write to {directory}: {error.strerror}") from None


def _read(processes: Sequence[psutil.Process]) -> list[Process]:
    found, now = take_snapshot(processes, _EFFORT), time.time_ns()
    described = []
    for process in (process for process in processes if process.pid in found):
        facts = {**describe_process(process.pid), "cpus": psutil.cpu_count() or 0}
        snapshot = {**found[process.pid], "quiet_ns": int(_EFFORT.seconds * 1e9)}
        events = [Event("process", now, facts), Event("snapshot", now, snapshot)]
        with contextlib.suppress(psutil.Error):
            header = header_of(process, "snapshot", run_id(facts["environment"]))
            described.append(Process(f"pid {process.pid}", header, events))
    return described


@dataclass(frozen=True)
class _Identity:
    rank: int
    world_size: int = 0
    caveat: str = ""


def _identities(tasks: list[Task]) -> dict[Task, _Identity]:
    """Of the ranks. /proc does not show a rank that a process gave itself after it started."""
    spawned = [task for task in tasks if _was_spawned(task)]
    indices = read_spawn_indices([task.pid for task in spawned])
    found = {t: _Identity(indices[t.pid], caveat=_SPAWNED) for t in spawned if t.pid in indices}
    spawners = {task.parent for task in found}
    for task in (task for task in tasks if task not in found and task not in spawners):
        rank, size = (option(task.command, name) for name in ("rank", "world_size"))
        if task.rank is not None and (assigned := assigned_rank(task.environment)):
            found[task] = _Identity(*assigned)
        elif rank.isdecimal() and not task.is_launcher and not task.is_fork:
            found[task] = _Identity(int(rank), int(size) if size.isdecimal() else 0)
    return found


def _was_spawned(task: Task) -> bool:
    stack = since_fork(task.snapshots[-1].stack)
    return any(frame.file.endswith("torch/multiprocessing/spawn.py") for frame in stack)


@dataclass
class _Job:
    tasks: list[Task]
    ranks: dict[Task, _Identity] = field(default_factory=dict)

    @property
    def run(self) -> str:
        runs = (task.process.header.run for task in (*self.ranks, *self.tasks))
        return next(filter(None, runs), "")

    @property
    def ports(self) -> set[str]:
        return {task.environment.get("MASTER_PORT", "") for task in self.ranks} - {""}

    def fits(self, other: _Job) -> bool:
        own, theirs = ({identity.rank for identity in job.ranks.values()} for job in (self, other))
        return self.run == other.run and bool(own) == bool(theirs) and own.isdisjoint(theirs)

    def trace(self, devices: list[Event], alone: bool) -> Trace:
        run = self.run if alone else f"{self.run or 'job'}-{self.tasks[0].pid}"
        processes = []
        for task in self.tasks:
            source, now = task.process, task.process.last_seen_ns
            events = [*source.events, *(devices if task is self.tasks[0] else ())]
            if own := self.ranks.get(task):
                store = task.environment.get("MASTER_PORT", "")
                rank = {"rank": own.rank, "world_size": own.world_size, "store": store}
                events.append(Event("rank", now, rank))
                events += [Event("warning", now, {"text": own.caveat})] if own.caveat else []
            processes.append(Process(source.source, replace(source.header, run=run), events))
        return Trace(processes, run)


def _sort_into_jobs(tasks: list[Task], identities: dict[Task, _Identity]) -> list[_Job]:
    """Families are one job unless a rank repeats: to disagree on the port may be their fault."""
    jobs: list[_Job] = []
    for head in (task for task in tasks if task.parent is None):
        members = [head, *head.descendants()]
        family = _Job(members, {task: identities[task] for task in members if task in identities})
        fitting = [job for job in jobs if job.fits(family)]
        if home := max(fitting, key=lambda job: job.ports == family.ports, default=None):
            home.tasks += family.tasks
            home.ranks |= family.ranks
        else:
            jobs.append(family)
    return jobs
