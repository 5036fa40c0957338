"""Who is drawn, and the snapshots of each. A trace and a snapshot may describe one process."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from pytracer.analysis.describe import own_frames, place
from pytracer.analysis.hosts import Task, hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.snapshots import Snapshot, snapshot_from
from pytracer.analysis.state import RankState
from pytracer.trace.process import DAMAGE


@dataclass(frozen=True, slots=True)
class Sighting:
    task: Task
    rank: int | None
    name: str
    is_launcher: bool
    snapshots: list[Snapshot]


class Sightings:
    def __init__(self, job: Job):
        self.all: list[Sighting] = []
        self._ranks: dict[int, Sighting] = {}
        with suppress(*DAMAGE):
            hosts = hosts_of(job)
            for task in hosts.tasks:
                self.all.append(
                    Sighting(task, task.rank, task.name, task.is_launcher, _snapshots(task))
                )
                if task.rank is not None and hosts.ranks[task.rank] is task:
                    self._ranks[task.rank] = self.all[-1]
        # A rank that hangs before its first process group is often the culprit.
        early = {rank: RankState(rank, seen.task.process) for rank, seen in self._ranks.items()}
        self.states = dict(sorted({**early, **job.ranks}.items()))

    def snapshots(self, rank: int) -> list[Snapshot]:
        return self._ranks[rank].snapshots if rank in self._ranks else []

    def last_doing(self, rank: int) -> str:
        """What a snapshot shows, unless the rank has gone on since."""
        latest = self.snapshots(rank)[-1:]
        current = latest and latest[0].time_ns >= self._ranks[rank].task.active_ns
        return describe_snapshot(latest[0]) if current else ""


def describe_snapshot(snapshot: Snapshot) -> str:
    doing = "stopped" if snapshot.state == "stopped" else "busy" if snapshot.busy else "blocked"
    own = own_frames(snapshot.stack)
    return f"{doing} at {place(own[-1])}" if own else doing


def _snapshots(task: Task) -> list[Snapshot]:
    snapshots = []
    for event in task.events("snapshot"):
        with suppress(*DAMAGE):
            snapshots.append(snapshot_from(event))
    # A process that was being torn down at the last look shows nothing there.
    return [snapshot for snapshot in snapshots if snapshot.stack] or snapshots
