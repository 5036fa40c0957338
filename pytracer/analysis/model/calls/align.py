"""One pass over the ranks. Only one rank's calls are in memory at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pytracer.analysis.model.calls.compare import Balance, Reference
from pytracer.analysis.model.calls.recall import Recall
from pytracer.analysis.model.calls.send_recv import MessageMatcher
from pytracer.analysis.model.calls.unfinished import Progress
from pytracer.analysis.model.error_kinds import Failure
from pytracer.analysis.model.state import GroupState, Member, RankState, Wait
from pytracer.analysis.model.timing.samples import Samples, recent_calls
from pytracer.common.ranges import MAX_RANKS
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.events import Position
from pytracer.trace.history import FINEST_STRIDE, History
from pytracer.trace.past import weighted_balances
from pytracer.trace.process import Process
from pytracer.trace.signatures import exchange_balance, signatures
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.vocabulary import Layer, Op

_FEW_GROUPS = 8  # a pass for each is then quicker than a sort


class Aligner:
    def __init__(self, recall: Recall, any_trimmed: bool, checks_past: bool) -> None:
        """With `checks_past` it adds to `recall` what the sums of old calls leave in doubt."""
        self._recall, self._checks_past = recall, checks_past
        self._recent_exchanges: dict[GroupState, list[tuple[Member, Column, Column]]] = defaultdict(
            list
        )
        self._digests: dict[GroupState, Reference] | None = (
            defaultdict(Reference) if any_trimmed else None
        )
        self.ranks: dict[int, RankState] = {}
        self.groups: dict[str, GroupState] = {}
        self._references: dict[GroupState, Reference] = defaultdict(Reference)
        self._balances: dict[GroupState, Balance] = defaultdict(Balance)
        self._messages = MessageMatcher(recall if checks_past else None)
        self.samples = Samples()

    def add(self, rank: int, process: Process, snapshots: Sequence[Snapshot]) -> None:
        state = self.ranks[rank] = RankState(rank, process, snapshots=snapshots)
        groups = self._join_groups(rank, process)
        calls = process.calls(self._recall.of(process))
        progress = Progress(state, calls)
        marks = signatures(calls)
        well = (progress.done_ns > 0) & (progress.failed_call == 0)
        is_collective = calls["op"] <= Op.COALESCED.value
        has_messages = (progress.rows & ~is_collective).any()
        has_exchanges = (calls["op"] == Op.ALL_TO_ALL.value).any()
        for id_, rows in _rows_by_group(calls["group"], progress.rows):
            if group := groups.get(id_):
                member = group.members[rank]
                member.issued_ns = int(calls["issued_ns"][rows[-1]])
                member.thread = int(calls["thread"][rows[-1]])
                if has_messages and not (kinds := is_collective[rows]).all():
                    self._messages.add(group, member, calls, rows[~kinds])
                    rows = rows[kinds]
                rows = self._add_collectives(group, member, calls, rows, marks, well)
                if has_exchanges and group.group.aligned and _has_exact_splits(group, member):
                    self._add_exchanges(group, member, calls, rows)
        state.waits = progress.waits(groups)
        self.samples.add(rank, process, recent_calls(process, calls), groups)
        _apply_stated_positions(state, groups)
        for group in groups.values():
            if group.all_seen:
                self._close(group)

    def finish(self) -> None:
        for group in list(self._references):
            self._close(group)

    def _join_groups(self, rank: int, process: Process) -> dict[int, GroupState]:
        exact = process.sees.every_call and not process.cut_off
        joined = {}
        for id_, group in process.groups.items():
            state = self.groups.get(group.key)
            if state is None:
                state = self.groups[group.key] = GroupState(group)
            elif len(group.ranks) > len(state.group.ranks):
                state.group = group
            state.members[rank] = Member(rank, process, id_, group.index, exact=exact)
            joined[id_] = state
        return joined

    def _add_collectives(
        self,
        group: GroupState,
        member: Member,
        calls: Calls,
        rows: Column,
        marks: Column,
        well: Column,
    ) -> Column:
        """Returns the rows that count: one for each position, in order."""
        seqs = calls["seq"].take(rows)
        if len(rows) and (seqs[0] <= 0 or (seqs[1:] <= seqs[:-1]).any()):  # two threads, or a log
            seqs, first = np.unique(seqs, return_index=True)
            rows, seqs = rows[first][seqs > 0], seqs[seqs > 0]
        if not len(rows):
            return rows
        member.spans = _spans(seqs)
        member.issued = int(seqs[-1])
        finished = well.take(rows).nonzero()[0]
        member.finished = int(seqs[finished[-1]]) if len(finished) else 0
        if group.group.aligned:
            marks = marks.take(rows)
            member.clashes = self._references[group].compare(seqs, marks)
            if self._digests is not None and member.process.sees.life:
                _compare_digests(self._digests[group], member, seqs, marks)
        return rows

    def _add_exchanges(self, group: GroupState, member: Member, calls: Calls, rows: Column) -> None:
        exchanges = rows[calls["op"][rows] == Op.ALL_TO_ALL.value]
        if len(exchanges):
            own = calls.take(exchanges[calls["count_in"][exchanges] >= 0])
            balance = exchange_balance(own, member.index or 0, group.group.size)
            self._balances[group].add(own["seq"], balance)
            if self._checks_past:
                past = member.process.storage.past
                recent = own.take(own["call"] > (past.through if past else 0))
                weighted = weighted_balances(recent, member.index or 0, group.group.size)
                self._recent_exchanges[group].append((member, recent["seq"], weighted))

    def _close(self, group: GroupState) -> None:
        reference, exchanges = (
            self._references.pop(group, None),
            self._recent_exchanges.pop(group, []),
        )
        if self._checks_past and reference:
            self._recall.compare_collectives(group, reference)
            if group.all_seen:
                self._recall.compare_exchanges(group, exchanges)
        group.agreed_through = self._recall.agreed.get(group.group.key, 0)
        balance = self._balances.pop(group, None)
        if balance and balance.members == group.group.size:
            group.unbalanced_at = balance.first_unbalanced()


def _spans(seqs: Column) -> tuple[tuple[int, int], ...]:
    """The first and last of each unbroken run of ascending positions."""
    first, last = int(seqs[0]), int(seqs[-1])
    if last - first == len(seqs) - 1:
        return ((first, last),)
    gaps = np.flatnonzero(np.diff(seqs) > 1)
    return tuple(zip([first, *seqs[gaps + 1].tolist()], [*seqs[gaps].tolist(), last], strict=True))


def _compare_digests(reference: Reference, member: Member, seqs: Column, marks: Column) -> None:
    history = History.of(member.process).get(member.group_id) or History(member.group_id)
    positions, digests = history.checkpoints(seqs, marks)
    if len(positions):
        member.digest_clashes = reference.compare(positions, digests)
        last = int(positions[-1])
        member.digest_strides = (history.stride, history.through), (FINEST_STRIDE, last)


def _has_exact_splits(group: GroupState, member: Member) -> bool:
    """Logs and dumps give only totals, which say nothing of the pairs."""
    in_range = member.index is not None and 0 <= member.index < group.group.size <= MAX_RANKS
    return in_range and member.process.sees.life


def _rows_by_group(groups: Column, wanted: Column) -> list[tuple[int, Column]]:
    rows = wanted.nonzero()[0]
    if not len(rows):
        return []
    ids = groups.take(rows)
    first, last = int(ids.min()), int(ids.max())
    if last - first < _FEW_GROUPS:
        found = ((id_, (wanted & (groups == id_)).nonzero()[0]) for id_ in range(first, last + 1))
        return [(id_, own) for id_, own in found if len(own)]
    order = np.argsort(ids, kind="stable")
    bounds = [0, *(np.flatnonzero(np.diff(ids[order])) + 1).tolist(), len(rows)]
    pieces = (order[start:end] for start, end in pairwise(bounds))
    return [(int(ids[piece[0]]), rows[piece]) for piece in pieces]


def _apply_stated_positions(state: RankState, groups: dict[int, GroupState]) -> None:
    for stated in state.process.all(Position):
        if (group := groups.get(stated.group)) is None:
            continue
        member = group.members[state.rank]
        member.issued = max(member.issued, stated.issued or 0)
        member.finished = max(member.finished, stated.finished)
        member.exact |= stated.issued is not None
        if stated.waiting and not any(wait.group is group for wait in state.waits):
            layer = Layer.__members__.get(group.group.layer.upper(), Layer.TORCH)
            call = Call(seq=member.issued, group=member.group_id, layer=layer)
            state.waits.append(Wait(state.rank, group, call, True, False, 0, True, Failure.TIMEOUT))
