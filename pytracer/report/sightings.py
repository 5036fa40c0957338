"""Who is drawn, and the snapshots of each. A trace and a snapshot may describe one process."""

from pytracer.analysis import wording as say
from pytracer.analysis.model import Job, RankState, Task
from pytracer.common.frames import own_frames
from pytracer.common.message import _
from pytracer.trace.events import Frame
from pytracer.trace.snapshot import Snapshot


class Sighting:
    def __init__(self, task: Task):
        self.task, self.rank, self.is_launcher = task, task.rank, task.is_launcher
        self.name = say.name(task)
        owner = next((own.rank for own in task.ancestors() if own.rank is not None), None)
        self.works_for = owner if task.rank is None and task.is_worker else None
        # A process that was being torn down at the last look shows nothing there.
        self.snapshots = [own for own in task.snapshots if own.stack] or task.snapshots

    @property
    def stall_stack(self) -> tuple[Frame, ...]:
        """Of the last snapshot, unless that stall has cleared."""
        task = self.task
        active_ns = max(
            own.active_ns
            for own in (task, *task.ancestors())
            if own.rank is not None or own is task
        )
        last = self.snapshots[-1:]
        return last[0].stack if last and last[0].time_ns >= active_ns else ()


class Sightings:
    def __init__(self, job: Job):
        by_task = {task: Sighting(task) for task in job.tree.tasks}
        self.all = list(by_task.values())
        self._ranks = {rank: by_task[task] for rank, task in job.tree.ranks.items()}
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
    doing = _("busy") if snapshot.busy else _("blocked")
    doing = _("stopped") if snapshot.state == "stopped" else doing
    own = own_frames(snapshot.stack)
    return _("{doing} at {place}", doing=doing, place=say.place(own[-1])) if own else doing
