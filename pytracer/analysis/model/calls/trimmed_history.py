"""Finds a divergence in history whose rows the disk cap has dropped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from pytracer.analysis.model.state import DroppedDivergence, GroupState, Member
from pytracer.trace.calls import Call, Calls
from pytracer.trace.history import FINEST_STRIDE, History
from pytracer.trace.signatures import differences

_MOST_SIDES = 8
_WIDEST_SEARCH = 1 << 16


def restore_divergence(group: GroupState, rows_of: Callable[[Member], Calls]) -> None:
    """Gives the members the clash that their rows would have shown, or the group its range."""
    members = list(group.members.values())
    differing = [seq for member in members for seq in member.digest_clashes]
    if not differing:
        return
    through = min(differing)
    by_digest: dict[int | None, list[Member]] = defaultdict(list)
    for member in members:
        if member.has_digest_at(through):
            by_digest[member.digest_clashes.get(through)].append(member)
    sides = sorted(by_digest.values(), key=len, reverse=True)[:_MOST_SIDES]
    voters = [side[0] for side in sides]
    checked = range(through - FINEST_STRIDE, 0, -FINEST_STRIDE)
    after = next((seq for seq in checked if all(m.has_digest_at(seq) for m in voters)), 0)
    if len(sides) < 2 or any(seq <= after for member in members for seq in member.clashes):
        return
    searchable = through - after <= _WIDEST_SEARCH
    calls = [_calls_of(side[0], rows_of, after, through) if searchable else {} for side in sides]
    for seq in range(after + 1, through + 1):
        if not all(seq in known for known in calls):
            ranks = [[member.rank for member in side] for side in sides]
            group.dropped_divergence = DroppedDivergence(seq, through, ranks)
            return
        if any(differences(calls[0][seq], known[seq]) for known in calls[1:]):
            if not all(member.has_call_at(seq) for side in sides for member in side):
                _restore(sides, [known[seq] for known in calls])
            return


def _calls_of(
    member: Member, rows_of: Callable[[Member], Calls], after: int, through: int
) -> dict[int, Call]:
    history = History.of(member.process).get(member.group_id)
    rows = rows_of(member)
    inside = np.flatnonzero((rows["seq"] > after) & (rows["seq"] <= through)).tolist()
    calls = [*(history.calls_between(after, through) if history else ()), *map(rows.row, inside)]
    return {call.seq: call for call in calls}


def _restore(sides: list[list[Member]], calls: list[Call]) -> None:
    for number, (side, call) in enumerate(zip(sides, calls, strict=True)):
        for member in side:
            member.restored = call
            member.clashes[call.seq] = number
