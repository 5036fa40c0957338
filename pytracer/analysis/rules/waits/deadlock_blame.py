"""Which ranks of a deadlock broke the order that the others keep.

Only a rank with a part in both waits has an order. That others wait with one side says nothing,
unless they do the same work in groups of their own, as in tensor by data parallelism.
"""

from functools import cache, partial

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.model import BlockedCall, GroupState, Job
from pytracer.analysis.rules.blame import Blame, blame_minority
from pytracer.trace.trace import holds_position
from pytracer.trace.vocabulary import Op

_MOST_WITNESSES = 32  # each one's file is read again

# Calls as any rank with the same work makes them: the group's size (0 for the common group), the
# op and, since any two messages look alike, a message's line of code.
_Path = list[tuple[int, int, str]]
_MESSAGES = (Op.SEND, Op.RECV)


def blame_for_cycle(job: Job, cycle: list[BlockedCall]) -> Blame:
    if all(blocked.is_message for blocked in cycle):
        return Blame()
    links = {
        blocked: sorted(set(blocked.waiters) & set(cycle[index - 1].awaited))
        for index, blocked in enumerate(cycle)
    }
    undecided = Blame(suspects=tuple(sorted({rank for ranks in links.values() for rank in ranks})))
    if len(cycle) != 2:
        return undecided
    wide, narrow = sorted(cycle, key=lambda b: (b.is_message, -b.group.size))
    shared = 2 if narrow.is_message else len(set(wide.group.ranks) & set(narrow.group.ranks))
    all_seen = wide.group.all_seen and narrow.group.all_seen
    direct = blame_minority([links[wide], links[narrow]], shared, all_seen).culprits
    witnessed = _witnessed_strays(job, wide, narrow, (links[wide], links[narrow]))
    accused = {tuple(direct), *witnessed} - {()}
    return Blame(culprits=accused.pop()) if len(accused) == 1 else undecided


def _witnessed_strays(
    job: Job, wide: BlockedCall, narrow: BlockedCall, sides: tuple[list[int], list[int]]
) -> set[tuple[int, ...]]:
    """Each side that a witness contradicts by having done as the other side did."""
    inside = {*sides[0], *sides[1], *(() if narrow.is_message else narrow.group.ranks)}
    outside = [rank for rank in wide.waiters if rank not in inside]
    own = [_paths(job, side[0], wide.group, wide.seq) for side in sides]
    if narrow.is_message:
        # Most ranks lack any one message, so only a routine shows that the sender rightly did.
        witnesses, own[0] = outside, own[0] if _is_routine_exchange(own[0]) else None
    else:
        witnesses = [rank for rank in outside if _has_like_group(job, rank, wide, narrow)]
    strays = set()
    for witness in witnesses[:: len(witnesses) // _MOST_WITNESSES + 1]:
        theirs = _paths(job, witness, wide.group, wide.seq)
        for ours, other_side in zip(own, reversed(sides), strict=True):
            if ours and theirs and ours[0] == theirs[0] and ours[1] == theirs[1][: len(ours[1])]:
                strays.add(tuple(other_side))
    return strays


def _is_routine_exchange(paths: tuple[_Path, _Path] | None) -> bool:
    if paths is None or paths[0] != paths[1]:
        return False
    return any(op in _MESSAGES for _, op, _ in paths[0])


def _has_like_group(job: Job, rank: int, wide: BlockedCall, narrow: BlockedCall) -> bool:
    process = job.ranks[rank].process
    others = (group for group in process.groups.values() if group.key != wide.group.group.key)
    return any(group.size == narrow.group.size for group in others)


def _paths(job: Job, rank: int, common: GroupState, seq: int) -> tuple[_Path, _Path] | None:
    """What a rank called on its way to the previous position of the common group, and since."""
    member = common.members.get(rank)
    if member is None or not member.exact:
        return None
    calls = job.calls_of(member.process)
    held = holds_position(calls)
    if failed_ns := job.ranks[rank].failed_ns:
        held &= calls["issued_ns"] <= failed_ns
    calls = calls.take(held)
    in_common = (calls["group"] == member.group_id) & (calls["op"] <= Op.COALESCED)
    starts = []
    for position in (seq - 2, seq - 1):
        rows = np.flatnonzero(in_common & (calls["seq"] == position))
        if position > 0 and not len(rows):
            return None
        starts.append(int(rows[0]) + 1 if position > 0 else 0)
    sizes = {id_: group.size for id_, group in member.process.groups.items()} | {member.group_id: 0}
    line_of = cache(partial(say.site, member.process))
    columns = (calls[name][starts[0] :].tolist() for name in ("group", "op", "site"))
    path = [
        (sizes.get(id_, -1), op, line_of(site) if op in _MESSAGES else "")
        for id_, op, site in zip(*columns, strict=True)
    ]
    before, since = path[: starts[1] - starts[0]], path[starts[1] - starts[0] :]
    return (before, since) if since else None
