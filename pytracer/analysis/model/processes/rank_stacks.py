"""What the ranks' snapshots show, taken together."""

from functools import cached_property

from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.processes.stack_location import c10d_function, collective_in
from pytracer.analysis.model.processes.stall_causes import StallCause, explain
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.common.libraries import FILES, RUNTIMES

_SETUP = ("init_process_group", "new_group")


class RankStacks:
    def __init__(self, job: Alignment, tree: ProcessTree):
        self._job, self._tree = job, tree
        self.snapshots = {r: latest for r, task in tree.ranks.items() if (latest := task.snapshot)}
        self._causes: dict[int, StallCause] = {}

    def cause(self, rank: int) -> StallCause:
        if rank not in self._causes:
            self._causes[rank] = explain(self._tree, self._tree.ranks[rank], self.snapshots[rank])
        return self._causes[rank]

    def is_all_there_is(self, rank: int) -> bool:
        """Whether only its stack says where it is."""
        return self._tree.ranks[rank].process.sees.only_stacks

    def setup_step(self, rank: int) -> str:
        """`init_process_group` or `new_group`, if the rank is inside one."""
        if rank in self.snapshots and self.is_all_there_is(rank):
            function = c10d_function(self.snapshots[rank].stack)
            return function if function in _SETUP else ""
        state = self._job.ranks.get(rank)
        return state.phase.name if state and state.phase and state.in_setup else ""

    def lock_holder(self, rank: int) -> int | None:
        """The other rank that holds the lock for which this one waits."""
        lock, task = self.snapshots[rank].lock, self._tree.ranks[rank]
        holder = self._tree.find(task.host, lock.holder) if lock else None
        return holder.rank if holder and holder is not task else None

    @cached_property
    def in_collectives(self) -> dict[int, str]:
        found = {rank: collective_in(snapshot) for rank, snapshot in self.snapshots.items()}
        return {rank: op for rank, op in found.items() if op}

    @cached_property
    def held(self) -> list[int]:
        """Untraced ranks that stayed in one collective for as long as they were watched."""
        return list(filter(self._stands_still, filter(self.is_all_there_is, self.in_collectives)))

    @cached_property
    def in_host_code(self) -> list[int]:
        elsewhere = (rank for rank in self.snapshots if rank not in self.in_collectives)
        return [rank for rank in elsewhere if not self.setup_step(rank)]

    def _stands_still(self, rank: int) -> bool:
        # gloo sleeps without waking. The accelerators' libraries poll.
        polls = {*FILES, *RUNTIMES} & self._tree.ranks[rank].description.versions.keys()
        snapshot = self.snapshots[rank]
        return not snapshot.moving and (bool(polls) or snapshot.wakeups <= 1)
