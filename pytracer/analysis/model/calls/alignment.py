"""The ranks' calls, lined up group by group."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from pytracer.analysis.model.calls.align import Aligner
from pytracer.analysis.model.calls.inferred_waits import add_inferred_waits, add_teardown_waits
from pytracer.analysis.model.calls.recall import Recall, blocks_between
from pytracer.analysis.model.calls.survey import surveys_of
from pytracer.analysis.model.calls.trimmed_history import restore_divergence
from pytracer.analysis.model.calls.wait_graph import BlockedCall, WaitGraph
from pytracer.analysis.model.state import GroupState, Member, RankState, Wait
from pytracer.common.progress_bars import counted
from pytracer.common.ranges import MAX_RANKS
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.events import Neighbours, Trimmed
from pytracer.trace.process import Process
from pytracer.trace.sees import Sees
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import Trace, step_numbers
from pytracer.trace.vocabulary import Flag, Op

_ROWS_OF_CONTEXT = 200_000


class Alignment:
    def __init__(self, trace: Trace, earlier: Aligner | None = None):
        """`earlier` is the `aligner` of an earlier look at the job, which this one takes over."""
        self.trace = trace
        self.unordered_hosts: set[str] = set()  # nothing ties their clocks to the others'
        if earlier and earlier.carry_over(self._new_states()):
            aligner = earlier
        else:
            aligner = self._aligned(Recall(), any(p.storage.past for p in trace.processes))
            if aligner.recall.is_needed:
                aligner = self._aligned(aligner.recall, checks_past=False)
        self.aligner = aligner
        self.has_unread_past = bool(trace.unread)
        self.ranks = aligner.ranks
        self.samples = aligner.samples
        self.groups = list(aligner.groups.values())
        add_inferred_waits(self.groups, self.ranks)
        add_teardown_waits(self.groups, self.ranks)
        self.calls_of = lru_cache(maxsize=8)(self._calls_in_view)
        self.history_of = lru_cache(maxsize=4)(self._history)
        for group in self.groups:
            restore_divergence(group, self.collectives_of)

    def _aligned(self, recall: Recall, checks_past: bool) -> Aligner:
        any_trimmed = not checks_past and any(p.latest(Trimmed) for p in self.trace.processes)
        aligner = Aligner(recall, any_trimmed, checks_past)
        surveys = surveys_of(list(self.trace.ranks.values()), recall)
        for state in counted(self._new_states(), "aligning", "rank"):
            aligner.add(state, next(surveys))
        aligner.finish()
        return aligner

    def _new_states(self) -> list[RankState]:
        snapshots = _snapshots_of(self.trace)
        return [
            RankState(rank, own, snapshots=snapshots.get((own.header.host, own.header.pid), ()))
            for rank, own in self.trace.ranks.items()
        ]

    def _calls_in_view(self, process: Process) -> Calls:
        """Those that were aligned."""
        return process.calls(self.aligner.recall.of(process))

    def _history(self, member: Member, seq: int, whole: bool, /) -> Calls:
        """Those that were aligned, and a long stretch before a position, or all before it."""
        process = member.process
        if not (blocks := process.storage.blocks):
            return self.calls_of(process)
        later = blocks_between(member, seq, 2**63)[:1]
        earlier = blocks[: blocks.index(later[0]) + 1] if later else blocks
        rows = np.cumsum([block.rows for block in reversed(earlier)])
        count = len(earlier) if whole else int(rows.searchsorted(_ROWS_OF_CONTEXT)) + 1
        wanted = {*earlier[-count:], *self.aligner.recall.of(process)}
        return process.calls([block for block in blocks if block in wanted])

    @cached_property
    def sees(self) -> Sees:
        """What the sources can show between them."""
        each = {process.sees for process in self.trace.processes}
        return Sees(*map(any, zip(*each, strict=True)))

    @cached_property
    def traced(self) -> list[RankState]:
        """The ranks whose whole life is on record."""
        return [state for state in self.ranks.values() if state.process.sees.life]

    @cached_property
    def sees_calls(self) -> bool:
        return any(state.process.sees.every_call for state in self.ranks.values())

    @cached_property
    def wait_graph(self) -> WaitGraph:
        return WaitGraph(self.ranks)

    @property
    def first_unfinished(self) -> BlockedCall | None:
        """The lowest position that is known to be unfinished."""
        return next((blocked for blocked in self.wait_graph.stalled if blocked.seq), None)

    @cached_property
    def unseen_ranks(self) -> list[int]:
        """Those that the world has and the evidence lacks."""
        return [
            rank for rank in range(min(self.trace.world_size, MAX_RANKS)) if rank not in self.ranks
        ]

    @cached_property
    def recorded_elsewhere(self) -> set[int]:
        """The ranks that a collector says it recorded, and whose files are not here."""
        told = (p.latest(Neighbours) for p in self.trace.processes if self.unseen_ranks)
        return {rank for own in told if own for rank in own.ranks}.intersection(self.unseen_ranks)

    @cached_property
    def lost_from_sight(self) -> set[int]:
        """The ranks of which nothing is known by the time that the evidence ends."""
        end_ns = max((state.until_ns for state in self.traced), default=0)
        unended = (state for state in self.traced if state.process.ending is None)
        early = (s for s in unended if s.process.cut_off or s.until_ns + s.slack_ns < end_ns)
        return {*self.unseen_ranks, *(state.rank for state in early)}

    @cached_property
    def spans_hosts(self) -> bool:
        return len({process.header.host for process in self.trace.processes} - {""}) > 1

    def can_order(self, one: Process, other: Process) -> bool:
        """Whether their times can be compared."""
        hosts = {one.header.host, other.header.host}
        return len(hosts) == 1 or hosts.isdisjoint(self.unordered_hosts)

    def group_of(self, rank: int, call: Call) -> GroupState | None:
        group = self.ranks[rank].process.groups.get(call.group)
        return self.aligner.groups[group.key] if group else None

    def collectives_of(self, member: Member, around: int = 0) -> Calls:
        """Reads the member's file again, so it is for the few ranks that a report speaks of."""
        calls = self.history_of(member, around, False) if around else self.calls_of(member.process)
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

    def last_call(self, state: RankState) -> tuple[GroupState, Call] | None:
        calls = self.calls_of(state.process)
        rows = np.flatnonzero((calls["op"] <= Op.RECV) & (calls["parent"] == 0))
        call = calls.row(int(rows[-1])) if len(rows) else None
        group = call and self.group_of(state.rank, call)
        return (group, call) if call and group else None

    def call_of(self, wait: Wait) -> Call:
        """The whole call, also for a wait that is only inferred."""
        sought, member = wait.call, wait.group.members[wait.rank]
        if not wait.inferred:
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


def _snapshots_of(trace: Trace) -> dict[tuple[str, int], list[Snapshot]]:
    """By host and pid. `pytracer snapshot` writes its own files, beside the traces."""
    found: dict[tuple[str, int], list[Snapshot]] = {}
    for process in trace.processes:
        if process.header.pid and (taken := process.all(Snapshot)):
            key = process.header.host, process.header.pid
            found[key] = sorted([*found.get(key, ()), *taken], key=lambda own: own.time_ns)
    return found
