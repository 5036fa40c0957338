"""What the ranks' snapshots show, taken together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from pytracer.analysis.holdups import Holdup, explain
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.snapshots import Snapshot
from pytracer.analysis.whereabouts import c10d_function, collective_in, path_of
from pytracer.ranges import name_ranks

_MOST_ROWS = 6
_SETUP = ("init_process_group", "new_group")


class Stills:
    def __init__(self, job: Job):
        self.job, self.hosts = job, hosts_of(job)
        tasks = self.hosts.ranks.items()
        self.snapshots = {rank: snapshot for rank, task in tasks if (snapshot := task.snapshot)}
        self._holdups: dict[int, Holdup] = {}

    def holdup(self, rank: int) -> Holdup:
        if rank not in self._holdups:
            self._holdups[rank] = explain(self.hosts, self.hosts.ranks[rank], self.snapshots[rank])
        return self._holdups[rank]

    def is_untraced(self, rank: int) -> bool:
        """Then its stack is all that says where it is."""
        return self.hosts.ranks[rank].process.header.origin == "snapshot"

    def setup_step(self, rank: int) -> str:
        """`init_process_group` or `new_group`, if the rank is inside one."""
        if rank in self.snapshots and self.is_untraced(rank):
            function = c10d_function(self.snapshots[rank].stack)
            return function if function in _SETUP else ""
        state = self.job.ranks.get(rank)
        if state and state.phase and state.in_setup and state.process.header.origin == "trace":
            return str(state.phase.data.get("name"))
        return ""

    @cached_property
    def in_collectives(self) -> dict[int, str]:
        found = {rank: collective_in(snapshot) for rank, snapshot in self.snapshots.items()}
        return {rank: op for rank, op in found.items() if op}

    @cached_property
    def held(self) -> list[int]:
        """Untraced ranks that stayed in one collective for as long as they were watched."""
        untraced = filter(self.is_untraced, self.in_collectives)
        return [rank for rank in untraced if self._stands_still(rank, self.snapshots[rank])]

    @cached_property
    def in_host_code(self) -> list[int]:
        return [
            rank
            for rank in self.snapshots
            if rank not in self.in_collectives and not self.setup_step(rank)
        ]

    def table(self, ranks: Iterable[int]) -> tuple[tuple[str, ...], ...]:
        """Where they are, with like ranks folded."""
        camps: dict[tuple[str, str], list[int]] = defaultdict(list)
        for rank in ranks:
            snapshot = self.snapshots[rank]
            state = "busy" if snapshot.busy else snapshot.state
            what = self.in_collectives.get(rank) or self.setup_step(rank) or state
            camps[what, path_of(snapshot) or "(no stack)"].append(rank)
        rows = [(name_ranks(members, 4), *where) for where, members in camps.items()]
        more = [(f"and {len(rows) - _MOST_ROWS} more places",)] if len(rows) > _MOST_ROWS else []
        return (*rows[:_MOST_ROWS], *more)

    def _stands_still(self, rank: int, snapshot: Snapshot) -> bool:
        # gloo sleeps without waking. The accelerators' libraries poll.
        polls = {"libcuda", "libhccl"} & set(self.hosts.ranks[rank].versions)
        return not snapshot.moving and (bool(polls) or snapshot.wakeups <= 1)
