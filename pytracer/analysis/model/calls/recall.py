"""Compares the sums of the ranks' old calls, and chooses the blocks that must be read after all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pytracer.analysis.model.calls.compare import Reference
from pytracer.analysis.model.state import GroupState, Member
from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Block, GroupSums
from pytracer.trace.history import FINEST_STRIDE, History, mixed
from pytracer.trace.past import as_int64
from pytracer.trace.process import Process, Storage
from pytracer.trace.signatures import differences, signatures
from pytracer.trace.trace import holds_position
from pytracer.trace.vocabulary import Op

_MOST_SIDES = 8
_EVERYTHING = 2**63


class Recall:
    def __init__(self) -> None:
        self.blocks: dict[Storage, set[Block]] = defaultdict(set)
        self.agreed: dict[str, int] = {}  # by group: the position up to which its members agree
        self.is_needed = False

    def of(self, process: Process) -> list[Block]:
        if process.storage not in self.blocks:
            return []
        return sorted(self.blocks[process.storage], key=lambda block: (block.volume, block.offset))

    def everything_of(self, processes: Iterable[Process]) -> None:
        self.is_needed = True
        for process in processes:
            self.blocks[process.storage].update(process.storage.blocks)

    def compare_collectives(self, group: GroupState, reference: Reference) -> None:
        """`reference` has the signatures of the calls that were read."""
        sums = {m: sums_of(m) for m in group.members.values() if m.process.sees.life}
        if not (last := max((own.through for own in sums.values()), default=0)):
            return
        if _agree(sums, reference, last):
            self.agreed[group.group.key] = last
            return
        self.is_needed = True
        after, through, sides = _first_in_doubt(sums, last)
        is_narrowed = 1 < len(sides) <= _MOST_SIDES
        if is_narrowed and (position := _first_difference(sides, after, through)):
            after, through = position - 1, position
        elif not any(_dropped_through(member) > after for member in sums):
            # The first difference may be harmless, as a lost record is, and hide a real one.
            through = _EVERYTHING
        self.agreed[group.group.key] = after
        for member in sums:
            # A digest of dropped calls is carried on only by the calls that follow them directly.
            dropped = _dropped_through(member)
            start = min(after, dropped) if through - after > 1 and dropped else after
            found = blocks_between(member, start - FINEST_STRIDE, through + FINEST_STRIDE)
            self.blocks[member.process.storage].update(found)

    def compare_exchanges(
        self, group: GroupState, recent: Sequence[tuple[Member, Column, Column]]
    ) -> None:
        """`recent` has the positions and balances of the all_to_all calls that no sum holds."""
        members = group.members.values()
        last = max(sums_of(member).through for member in members)
        total = sum(sums_of(member).balance for member in members)
        total += sum(int(balances[seqs <= last].sum()) for _, seqs, balances in recent)
        if last and as_int64(total):
            self.everything_of(member.process for member in members)


def sums_of(member: Member) -> GroupSums:
    past = member.process.storage.past
    found = (own for own in past.groups if own.group == member.group_id) if past else iter(())
    return next(found, GroupSums(member.group_id))


def blocks_between(member: Member, after: int, through: int) -> list[Block]:
    return [
        block
        for block in member.process.storage.blocks
        for group, first, last in block.positions
        if group == member.group_id and first <= through and last > after
    ]


def _agree(sums: dict[Member, GroupSums], reference: Reference, last: int) -> bool:
    """Each member's sum ends elsewhere. The calls that were read bridge the distance."""
    if any(seq <= last for member in sums for seq in member.clashes):
        return False
    first = min(own.through for own in sums.values())
    positions, marks = reference.between(first, last)
    if len(positions) != last - first:
        return False
    since = np.append(0, np.cumsum(mixed(positions, marks)))
    return (
        len({as_int64(own.total - int(since[own.through - first])) for own in sums.values()}) == 1
    )


def _first_in_doubt(sums: dict[Member, GroupSums], last: int) -> tuple[int, int, list[Member]]:
    """The stretch between two digests, and a member for each digest at its end."""
    digests = {member: dict(own.digests) for member, own in sums.items()}
    after = 0
    for position in sorted(set.intersection(*(set(own) for own in digests.values()))):
        sides = {own[position]: member for member, own in digests.items()}
        if len(sides) > 1:
            return after, position, list(sides.values())
        after = position
    return after, last, []


def _first_difference(sides: list[Member], after: int, through: int) -> int | None:
    """None if it is harmless, or if calls before it are missing."""
    calls = [_collectives(member, after, through) for member in sides]
    if any(len(own) != through - after for own in calls):
        return None
    marks = np.stack([signatures(own) for own in calls])
    for at in np.flatnonzero((marks != marks[0]).any(axis=0))[:1].tolist():
        if any(differences(calls[0].row(at), own.row(at)) for own in calls[1:]):
            return int(after + 1 + at)
    return None


def _collectives(member: Member, after: int, through: int) -> Calls:
    calls = member.process.calls(blocks_between(member, after, through))
    wanted = holds_position(calls) & (calls["op"] <= Op.COALESCED)
    wanted &= (calls["group"] == member.group_id) & (calls["seq"] > after)
    rows = np.flatnonzero(wanted & (calls["seq"] <= through))
    return calls.take(rows[np.argsort(calls["seq"][rows], kind="stable")])


def _dropped_through(member: Member) -> int:
    history = History.of(member.process).get(member.group_id)
    return history.through if history else 0
