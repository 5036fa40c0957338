"""Waits that no record shows, as on an accelerator without device marks.

A call cannot have finished while a peer has not issued it, so a rank that has since gone quiet
is taken to wait in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pytracer.analysis.model.state import GroupState, Member, RankState, Wait
from pytracer.trace.calls import Call
from pytracer.trace.events import Raised
from pytracer.trace.vocabulary import Op


def add_inferred_waits(groups: Iterable[GroupState], ranks: dict[int, RankState]) -> None:
    if not any(state.completion_unknown for state in ranks.values()):
        return
    for group in groups:
        if not group.group.aligned:
            continue
        behind = group.issued_by_all
        for member in group.members.values():
            state = ranks[member.rank]
            if not _may_wait_unseen(state, group) or not member.process.sees.life:
                continue
            # A message may have been posted early, and then holds only its own stream.
            calls = [] if state.is_in_host_code else list(_unanswered_messages(group, member))
            if behind is not None and member.issued > max(behind, member.finished):
                calls.append(Call(seq=max(behind, member.finished) + 1, group=member.group_id))
            state.waits += [_infer(state, group, call) for call in calls[:4]]


def add_teardown_waits(groups: Iterable[GroupState], ranks: dict[int, RankState]) -> None:
    """On an accelerator, destroy_process_group returns only with the rank's peers."""
    worlds = [group for group in groups if group.group.is_default]
    for state in (
        state for state in ranks.values() if state.is_destroying and state.on_accelerator
    ):
        world = next((group for group in reversed(worlds) if state.rank in group.members), None)
        if world is None or state.phase is None or state.holding_waits:
            continue
        id_, began_ns = world.members[state.rank].group_id, state.phase.time_ns
        call = Call(op=Op.COMM_DESTROY, issued_ns=began_ns, group=id_, site=state.phase.site)
        waited = max(0, state.until_ns - began_ns)
        state.waits.append(
            Wait(state.rank, world, call, True, False, waited, state.is_long(waited))
        )


def _may_wait_unseen(state: RankState, group: GroupState) -> bool:
    seen = any(wait.group is group for wait in state.waits)
    failed_unseen = state.process.latest(Raised) is not None
    return state.completion_unknown and not seen and (failed_unseen or not state.left_cleanly)


def _unanswered_messages(group: GroupState, member: Member) -> Iterator[Call]:
    for (op, peer, tag), seq in member.messages.items():
        rank = group.rank_at(peer)
        other = None if rank is None else group.members.get(rank)
        if other is not None and other.exact and member.index is not None:
            answered = other.messages.get((counterpart(op), member.index, tag), 0)
            if answered < seq:
                yield Call(seq=answered + 1, op=op, peer=peer, tag=tag, group=member.group_id)


def counterpart(op: Op) -> Op:
    return Op.RECV if op == Op.SEND else Op.SEND


def _infer(state: RankState, group: GroupState, call: Call) -> Wait:
    """The call holds only its position. `Job.call_of` fetches the rest for those reported."""
    idle = state.idle_ns
    is_long = state.is_long(idle) and not state.may_replay_unseen
    return Wait(state.rank, group, call, False, True, idle, is_long)
