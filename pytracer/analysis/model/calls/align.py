"""One pass over the ranks. Only a few ranks' calls are in memory at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytracer._readers import Survey
from pytracer.analysis.model.calls.compare import Balance, Reference
from pytracer.analysis.model.calls.recall import Recall
from pytracer.analysis.model.calls.send_recv import MessageMatcher
from pytracer.analysis.model.calls.survey import survey_of
from pytracer.analysis.model.calls.unfinished import Progress, Standing, standing_of
from pytracer.analysis.model.error_kinds import Failure
from pytracer.analysis.model.state import GroupState, Member, RankState, Wait
from pytracer.analysis.model.timing.samples import Samples
from pytracer.common.ranges import MAX_RANKS
from pytracer.trace.calls import Call, Calls, Column, as_column
from pytracer.trace.events import Position
from pytracer.trace.history import FINEST_STRIDE, History
from pytracer.trace.past import weighted_balances
from pytracer.trace.process import Process
from pytracer.trace.signatures import exchange_balance
from pytracer.trace.vocabulary import Layer

# What a stalled or ending job goes on recording. None of it bears on how the calls line up.
_EVENTS_OF_A_STALL = {
    *("alive", "snapshot", "process", "devices", "source", "function", "warning"),
    *("asked_to_end", "exception", "shutdown", "exit"),
}


class _Part(NamedTuple):
    """A rank's calls in one group. Bytes are columns of int64."""

    group_id: int
    issued_ns: int
    thread: int
    spans: tuple[tuple[int, int], ...]
    finished: int
    positions: bytes  # of its collectives, ascending and each once
    signatures: bytes
    message_rows: bytes
    exchange_rows: bytes


class Aligner:
    def __init__(self, recall: Recall, any_trimmed: bool, checks_past: bool) -> None:
        """With `checks_past` it adds to `recall` what the sums of old calls leave in doubt."""
        self.recall, self._checks_past = recall, checks_past
        self._recent_exchanges: dict[GroupState, list[tuple[Member, Column, Column]]] = defaultdict(
            list
        )
        self._digests: dict[GroupState, Reference] | None = (
            defaultdict(Reference) if any_trimmed else None
        )
        self.ranks: dict[int, RankState] = {}
        self._standings: dict[int, Standing] = {}
        self.groups: dict[str, GroupState] = {}
        self._references: dict[GroupState, Reference] = defaultdict(Reference)
        self._balances: dict[GroupState, Balance] = defaultdict(Balance)
        self._messages = MessageMatcher(recall if checks_past else None)
        self.samples = Samples()

    def add(self, state: RankState, survey: Survey) -> None:
        process, calls = state.process, Calls.in_table(survey.calls)
        groups = self._join_groups(state.rank, process)
        progress = Progress(state, standing_of(survey, calls, process))
        if not progress.marks_are_fresh:
            survey = survey_of(process, self.recall, trusts_poller=False)
            calls = Calls.in_table(survey.calls)
            progress = Progress(state, standing_of(survey, calls, process, trusts_poller=False))
        for part in map(_Part._make, survey.parts()):
            if group := groups.get(part.group_id):
                self._add_part(group, group.members[state.rank], calls, part)
        self.samples.add(state.rank, process, survey.meetings, groups)
        self._settle(state, progress, groups)
        for group in groups.values():
            if group.all_seen:
                self._close(group)

    def finish(self) -> None:
        for group in list(self._references):
            self._close(group)
        self._messages.drop_unpaired()

    def carry_over(self, states: Sequence[RankState]) -> bool:
        """To the same ranks at a later time, if their calls are as they were."""
        earlier = [_basis(state) for state in self.ranks.values()]
        if earlier != list(map(_basis, states)):
            return False
        progresses = [Progress(state, self._standings[state.rank]) for state in states]
        if any(own.marks_are_fresh != own.standing.trusts_poller for own in progresses):
            return False
        for state, progress in zip(states, progresses, strict=True):
            groups = {id_: self.groups[own.key] for id_, own in state.process.groups.items()}
            for group in groups.values():
                group.members[state.rank].process = state.process
            self._settle(state, progress, groups)
        return True

    def _settle(self, state: RankState, progress: Progress, groups: dict[int, GroupState]) -> None:
        self.ranks[state.rank], self._standings[state.rank] = state, progress.standing
        state.waits = progress.waits(groups)
        _apply_stated_positions(state, groups)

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

    def _add_part(self, group: GroupState, member: Member, calls: Calls, part: _Part) -> None:
        member.issued_ns, member.thread = part.issued_ns, part.thread
        if part.message_rows:
            self._messages.add(group, member, calls, as_column(part.message_rows))
        if not part.spans:
            return
        member.spans, member.issued, member.finished = part.spans, part.spans[-1][1], part.finished
        if not group.group.aligned:
            return
        member.clashes = self._references[group].compare(part.positions, part.signatures)
        if self._digests is not None and member.process.sees.life:
            _compare_digests(self._digests[group], member, part)
        if part.exchange_rows and _has_exact_splits(group, member):
            self._add_exchanges(group, member, calls, as_column(part.exchange_rows))

    def _add_exchanges(self, group: GroupState, member: Member, calls: Calls, rows: Column) -> None:
        own = calls.take(rows[calls["count_in"][rows] >= 0])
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
            self.recall.compare_collectives(group, reference)
            if group.all_seen:
                self.recall.compare_exchanges(group, exchanges)
        group.agreed_through = self.recall.agreed.get(group.group.key, 0)
        balance = self._balances.pop(group, None)
        if balance and balance.members == group.group.size:
            group.unbalanced_at = balance.first_unbalanced()


def _basis(state: RankState) -> tuple[object, ...]:
    process = state.process
    counts = {name: n for name, n in process.counts().items() if name not in _EVENTS_OF_A_STALL}
    return state.rank, process.storage, process.cut_off, counts


def _compare_digests(reference: Reference, member: Member, part: _Part) -> None:
    history = History.of(member.process).get(member.group_id) or History(member.group_id)
    positions, digests = history.checkpoints(as_column(part.positions), as_column(part.signatures))
    if len(positions):
        member.digest_clashes = reference.compare(positions.tobytes(), digests.tobytes())
        last = int(positions[-1])
        member.digest_strides = (history.stride, history.through), (FINEST_STRIDE, last)


def _has_exact_splits(group: GroupState, member: Member) -> bool:
    """Logs and dumps give only totals, which say nothing of the pairs."""
    in_range = member.index is not None and 0 <= member.index < group.group.size <= MAX_RANKS
    return in_range and member.process.sees.life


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
