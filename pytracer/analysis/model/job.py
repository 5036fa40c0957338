"""What every rule reads: the aligned calls, and the facts that are joined to them on demand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from pytracer.analysis.finding import Ranked
from pytracer.analysis.model.calls.align import Aligner
from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.log_messages import LogMessages
from pytracer.analysis.model.processes.deaths import Death, first_death
from pytracer.analysis.model.processes.devices import Devices
from pytracer.analysis.model.processes.rank_stacks import RankStacks
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.analysis.model.state import SECOND
from pytracer.analysis.model.timing.common_clock import common_clock
from pytracer.analysis.model.timing.samples import Samples, recent_calls, unbroken_history
from pytracer.trace.calls import Calls
from pytracer.trace.process import Process
from pytracer.trace.trace import Trace

_MOST_SILENT = 4


class Job(Alignment):
    patience_ns = 12 * SECOND  # only time tells a long kernel from a stuck one

    def __init__(
        self,
        trace: Trace,
        baseline: Trace | None = None,
        recorded: Job | None = None,
        earlier: Aligner | None = None,
    ):
        super().__init__(trace, earlier)
        self.baseline = baseline  # a good run to compare with
        self._recorded = recorded
        self.times_all_history = False  # else stragglers are sought among the recent calls

    def on_common_clock(self) -> Job:
        trace, unordered_hosts = common_clock(self)
        job = self if trace is self.trace else Job(trace, self.baseline, recorded=self)
        job.unordered_hosts = unordered_hosts
        return job

    @property
    def as_recorded(self) -> Job:
        """With each host on its own clock."""
        return self._recorded or self

    @property
    def lateness_samples(self) -> Samples:
        return self._all_samples if self.times_all_history else self.samples

    @cached_property
    def _all_samples(self) -> Samples:
        return self.samples.of_all_history()

    def timed_calls_of(self, process: Process) -> Calls:
        """Those that `lateness_samples` are taken from."""
        if self.times_all_history:
            return unbroken_history(process)
        return recent_calls(process, self.calls_of(process))

    @cached_property
    def tree(self) -> ProcessTree:
        tree = ProcessTree(self.trace)
        for rank, state in self.ranks.items():
            # A call that fails ends a wait, but the snapshot still shows why it failed.
            if (task := tree.ranks.get(rank)) and state.failure is None:
                task.active_ns = max(task.active_ns, state.active_ns)
        return tree

    @cached_property
    def stacks(self) -> RankStacks:
        return RankStacks(self, self.tree)

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.tree)

    @cached_property
    def logs(self) -> LogMessages:
        return LogMessages(self.trace.processes)

    @cached_property
    def first_death(self) -> Death | None:
        return first_death(self, self.tree, self.logs)

    @cached_property
    def silent_ranks(self) -> list[int]:
        """The few ranks that are missing among those that timed out. That alone proves nothing."""
        waiting = {rank for blocked in self.wait_graph.stalled for rank in blocked.waiters}
        waiting |= {m.rank for m in self.logs("timeout", "peer_lost") if m.rank is not None}
        if not waiting or self.logs("folded"):
            return []
        silent = set(range(max(self.trace.world_size, max(waiting) + 1))) - waiting
        most = max(min(_MOST_SILENT, len(waiting) // 2), self.trace.world_size > 0)
        return sorted(silent) if len(silent) <= most else []

    def may_yet_pass(self, stood_ns: int) -> bool:
        """Once a timeout or a person has given up on the job, waiting longer tells nothing more."""
        return stood_ns < self.patience_ns and not any(
            state.failure or (state.process.ending and not state.left_cleanly)
            for state in self.ranks.values()
        )


@dataclass(frozen=True)
class Diagnosis:
    job: Job
    report: Ranked
