"""An aligned trace: what every detector reads."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from pytracer.analysis.align import Aligner
from pytracer.analysis.dropped import restore_divergence
from pytracer.analysis.presumed import add_presumed_waits
from pytracer.analysis.state import GroupState, Member, Wait
from pytracer.analysis.teardown import add_teardown_waits
from pytracer.analysis.wait_graph import WaitGraph
from pytracer.progress_bars import counted
from pytracer.ranges import MAX_RANKS
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.process import Event, Process
from pytracer.trace.read_ahead import read_ahead
from pytracer.trace.trace import Trace, step_numbers
from pytracer.trace.vocabulary import Flag, Op


class Job:
    def __init__(self, trace: Trace, baseline: Trace | None = None, as_recorded: Job | None = None):
        self.trace = trace
        self.baseline = baseline  # a good run to compare with
        self._as_recorded = as_recorded
        self.unordered_hosts: set[str] = set()  # nothing ties their clocks to the others'
        aligner = Aligner(any(process.last("trimmed") for process in trace.processes))
        files = [process.source for process in trace.ranks.values()]
        snapshots = _snapshots_of(trace)
        for rank, process in read_ahead(counted(trace.ranks.items(), "aligning", "rank"), files):
            aligner.add(rank, process, snapshots.get((process.header.host, process.header.pid), ()))
        self.ranks = aligner.ranks
        self.pace = aligner.pace
        self.groups = list(aligner.groups.values())
        self._groups_by_key = aligner.groups
        add_presumed_waits(self.groups, self.ranks)
        add_teardown_waits(self.groups, self.ranks)
        self.calls_of = lru_cache(maxsize=8)(Process.calls)
        for group in self.groups:
            restore_divergence(group, self.collectives_of)

    @property
    def as_recorded(self) -> Job:
        """With each host on its own clock."""
        return self._as_recorded or self

    @cached_property
    def wait_graph(self) -> WaitGraph:
        return WaitGraph(self.ranks)

    @cached_property
    def unseen_ranks(self) -> list[int]:
        """Those that the world has and the evidence lacks."""
        return [
            rank for rank in range(min(self.trace.world_size, MAX_RANKS)) if rank not in self.ranks
        ]

    @cached_property
    def recorded_elsewhere(self) -> set[int]:
        """The ranks that a collector says it recorded, and whose files are not here."""
        events = (p.last("neighbours") for p in self.trace.processes if self.unseen_ranks)
        return {r for e in events if e for r in e.data["ranks"]}.intersection(self.unseen_ranks)

    @cached_property
    def lost_from_sight(self) -> set[int]:
        """The ranks of which nothing is known by the time that the evidence ends."""
        traced = [s for s in self.ranks.values() if s.process.header.origin == "trace"]
        end_ns = max((state.until_ns for state in traced), default=0)
        unended = (state for state in traced if state.process.ending is None)
        early = (s for s in unended if s.process.cut_off or s.until_ns + s.slack_ns < end_ns)
        return {*self.unseen_ranks, *(state.rank for state in early)}

    @cached_property
    def spans_hosts(self) -> bool:
        return len({process.header.host for process in self.trace.processes} - {""}) > 1

    def group_of(self, rank: int, call: Call) -> GroupState | None:
        group = self.ranks[rank].process.groups.get(call.group)
        return self._groups_by_key[group.key] if group else None

    def collectives_of(self, member: Member) -> Calls:
        """Reads the member's file again, so it is for the few ranks that a report speaks of."""
        calls = self.calls_of(member.process)
        return calls.take(self._matched(calls, member) & (calls["op"] <= Op.COALESCED))

    def collective_at(self, member: Member, seq: int) -> Call | None:
        if member.restored is not None and member.restored.seq == seq:
            return member.restored
        calls = self.calls_of(member.process)
        wanted = self._matched(calls, member) & (calls["op"] <= Op.COALESCED)
        rows = np.flatnonzero(wanted & (calls["seq"] == seq))
        return calls.row(int(rows[0])) if len(rows) else None

    def call_by_id(self, process: Process, id_: int) -> Call:
        calls = self.calls_of(process)
        return calls.row(int(np.flatnonzero(calls["call"] == id_)[0]))

    def last_call(self, process: Process) -> Call | None:
        calls = self.calls_of(process)
        rows = np.flatnonzero((calls["op"] <= Op.RECV) & (calls["parent"] == 0))
        return calls.row(int(rows[-1])) if len(rows) else None

    def call_of(self, wait: Wait) -> Call:
        """The whole call, also for a wait that is only presumed."""
        sought, member = wait.call, wait.group.members[wait.rank]
        if not wait.presumed:
            return sought
        if not sought.op.is_point_to_point:
            return self.collective_at(member, sought.seq) or sought
        calls = self.calls_of(member.process)
        same = self._matched(calls, member)
        for name in ("op", "peer", "tag", "seq"):
            same &= calls[name] == getattr(sought, name)
        return calls.row(int(np.argmax(same))) if same.any() else sought

    def step_of(self, process: Process, call: Call) -> int | None:
        """The training step that a call belongs to, from 1, if the process marks steps."""
        calls = self.calls_of(process)
        rows = np.flatnonzero(calls["call"] == call.call)
        return int(step_numbers(calls)[rows[0]]) or None if len(rows) else None

    @staticmethod
    def _matched(calls: Calls, member: Member) -> Column:
        held = (calls["parent"] == 0) & (calls["flags"] & Flag.REJECTED.value == 0)
        return np.asarray(held & (calls["group"] == member.group_id))


def _snapshots_of(trace: Trace) -> dict[tuple[str, int], list[Event]]:
    """By host and pid. `pytracer snapshot` writes its own files, beside the traces."""
    found: dict[tuple[str, int], list[Event]] = {}
    for process in trace.processes:
        if process.header.pid and (taken := process.named("snapshot")):
            key = process.header.host, process.header.pid
            found[key] = sorted([*found.get(key, ()), *taken], key=lambda event: event.time_ns)
    return found
