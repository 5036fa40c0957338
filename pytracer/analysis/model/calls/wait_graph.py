"""Who waits for whom. Ranks that wait in the same call share one node, so it stays small."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from pytracer.analysis.model.calls.inferred_waits import counterpart
from pytracer.analysis.model.error_kinds import Failure
from pytracer.analysis.model.state import GroupState, Member, RankState, Wait
from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import DEVICE_MARKS, NO_PEER, Op


@dataclass(eq=False)
class BlockedCall:
    """One collective, send or receive that holds ranks up."""

    group: GroupState
    waits: list[Wait]
    absent: list[int] = field(default_factory=list)  # shown not to have come, or come too late
    late: list[int] = field(default_factory=list)  # came only after the others had given up
    unstarted: list[int] = field(default_factory=list)  # queued it, but the device is not there
    unknown: list[int] = field(default_factory=list)  # no evidence either way
    any_source: bool = False  # any one of the absent would do

    @property
    def seq(self) -> int:
        return self.waits[0].call.seq

    @property
    def is_message(self) -> bool:
        return self.waits[0].call.op.is_point_to_point

    @property
    def is_teardown(self) -> bool:
        return self.waits[0].call.op == Op.COMM_DESTROY

    @cached_property
    def waiters(self) -> list[int]:
        return sorted({wait.rank for wait in self.waits} - {*self.late, *self.unstarted})

    @property
    def awaited(self) -> list[int]:
        return self.absent + self.unstarted

    def split(self, ranks: list[int]) -> tuple[list[int], list[int]]:
        """Those that are absent here, and the rest. All count as absent if none is."""
        absent = set(self.absent).intersection(ranks) or set(ranks)
        return [r for r in ranks if r in absent], [r for r in ranks if r not in absent]

    @property
    def timed_out(self) -> bool:
        return any(wait.failure is Failure.TIMEOUT for wait in self.waits)

    @property
    def failed(self) -> bool:
        return any(wait.failure is not None for wait in self.waits)

    @property
    def is_long(self) -> bool:
        return any(wait.is_long for wait in self.waits)

    @property
    def inferred(self) -> bool:
        return all(wait.inferred for wait in self.waits)

    @property
    def typical_wait(self) -> Wait:
        waiters = set(self.waiters)
        waits = [wait for wait in self.waits if wait.rank in waiters]
        return next((wait for wait in waits if wait.call.op != Op.UNKNOWN), waits[0])

    @property
    def fully_seen(self) -> bool:
        peer_known = self.is_message and self.waits[0].call.peer != NO_PEER
        return not self.unknown and (peer_known or self.group.all_seen)


class WaitGraph:
    def __init__(self, ranks: dict[int, RankState]):
        self._ranks = ranks
        waits = [wait for state in ranks.values() for wait in _oldest_per_group(state)]
        self.blocked_calls = self._blocked_calls_of(
            w for w in waits if w.call.op != Op.COMM_DESTROY
        )
        awaited_in: dict[int, list[BlockedCall]] = defaultdict(list)
        for blocked in self.blocked_calls:
            for rank in blocked.awaited:
                awaited_in[rank].append(blocked)
        # A rank that left a call out waits in destroy_process_group because it did.
        leaving = (wait for wait in waits if wait.call.op == Op.COMM_DESTROY)
        self.blocked_calls += self._blocked_calls_of(w for w in leaving if w.rank not in awaited_in)
        self.held_by: dict[int, list[BlockedCall]] = defaultdict(list)
        for blocked in self.blocked_calls:
            aside = {w.rank for w in blocked.waits if _is_beside(w, awaited_in.get(w.rank, []))}
            for rank in (rank for rank in blocked.waiters if rank not in aside):
                self.held_by[rank].append(blocked)

    def _blocked_calls_of(self, waits: Iterable[Wait]) -> list[BlockedCall]:
        by_call: dict[tuple[object, ...], list[Wait]] = defaultdict(list)
        for wait in waits:
            own = (wait.rank, id(wait)) if wait.call.op.is_point_to_point else ()
            by_call[(wait.group, wait.call.seq, *own)].append(wait)
        found = [self._explain(BlockedCall(alike[0].group, alike)) for alike in by_call.values()]
        return sorted((b for b in found if b.waiters), key=lambda b: b.seq)

    @cached_property
    def stalled(self) -> list[BlockedCall]:
        """Those that are more than a running job's ordinary waits, and all that they wait on."""
        pending = [b for b in self.blocked_calls if b.is_long or b.failed or self._is_hopeless(b)]
        reached = set(pending)
        visited: set[int] = set()
        while pending:
            ranks = set(pending.pop().awaited) - visited
            visited |= ranks
            onward = {b for rank in ranks for b in self.held_by.get(rank, ())} - reached
            reached |= onward
            pending += onward
        return [blocked for blocked in self.blocked_calls if blocked in reached]

    @cached_property
    def roots(self) -> dict[int, list[BlockedCall]]:
        """Ranks that are waited for, and wait for neither a peer nor their own device."""
        return {r: where for r, where in self._absent.items() if r not in self.absent_in_driver}

    @cached_property
    def absent_in_driver(self) -> set[int]:
        """The same, but for their device. Their calls have all finished, so a kernel holds them."""
        states = (self._ranks.get(rank) for rank in self._absent)
        return {
            state.rank
            for state in states
            if state and state.flags_seen & DEVICE_MARKS and not (state.in_setup or state.has_left)
            if state.snapshot and state.snapshot.awaits_device
        }

    @cached_property
    def _absent(self) -> dict[int, list[BlockedCall]]:
        """Those that wait for no call, with where each is awaited."""
        absent: dict[int, list[BlockedCall]] = defaultdict(list)
        for blocked in self.stalled:
            for rank in blocked.absent:
                state = self._ranks.get(rank)
                if rank not in self.held_by and not (state and state.unreached):
                    absent[rank].append(blocked)
        return dict(sorted(absent.items()))

    @cached_property
    def first_stalled(self) -> dict[GroupState, int]:
        """The position of each group's oldest stalled collective."""
        collectives = (b for b in reversed(self.stalled) if not (b.is_message or b.is_teardown))
        return {blocked.group: blocked.seq for blocked in collectives}

    @cached_property
    def cycle(self) -> list[BlockedCall]:
        """Calls that wait on each other in turn, or nothing."""
        stuck = self._never_released()
        path: dict[BlockedCall, None] = {}
        current = next((blocked for blocked in self.stalled if blocked in stuck), None)
        while current is not None and current not in path:
            path[current] = None
            onward = (b for rank in current.awaited for b in self.held_by.get(rank, ()))
            current = next(blocked for blocked in onward if blocked in stuck)
        walked = list(path)
        return [] if current is None else walked[walked.index(current) :]

    def awaiting(self, roots: Iterable[int]) -> list[BlockedCall]:
        """The calls that wait for these roots, the most telling first, and all behind those."""
        direct = [blocked for rank in roots for blocked in self.roots[rank]]
        return self.behind([max(direct, key=lambda b: (b.is_long, len(b.waiters))), *direct])

    def behind(self, blocked_calls: list[BlockedCall]) -> list[BlockedCall]:
        """The given calls, then those that wait on their waiters, and so on."""
        awaited_in: dict[int, list[BlockedCall]] = defaultdict(list)
        for blocked in self.stalled:
            for rank in blocked.awaited:
                awaited_in[rank].append(blocked)
        chain = list(dict.fromkeys(blocked_calls))
        seen = set(chain)
        for blocked in chain:
            for onward in (b for rank in blocked.waiters for b in awaited_in.pop(rank, ())):
                if onward not in seen:
                    seen.add(onward)
                    chain.append(onward)
        return chain

    def _never_released(self) -> set[BlockedCall]:
        """What would still be held if every rank that is free to move did so."""
        holds = {rank: len(blocked_calls) for rank, blocked_calls in self.held_by.items()}
        awaited_in: dict[int, list[BlockedCall]] = defaultdict(list)
        needs = {}
        for blocked in self.blocked_calls:
            held = [rank for rank in blocked.awaited if rank in holds]
            needs[blocked] = len(held)
            if blocked.any_source:
                needs[blocked] = int(0 < len(held) == blocked.group.size - 1)
            for rank in held:
                awaited_in[rank].append(blocked)
        released = [blocked for blocked, count in needs.items() if count == 0]
        for blocked in released:
            for rank in (r for r in blocked.waiters if blocked in self.held_by.get(r, ())):
                holds[rank] -= 1
                for onward in awaited_in[rank] if holds[rank] == 0 else ():
                    needs[onward] -= 1
                    if needs[onward] == 0:
                        released.append(onward)
        return set(self.blocked_calls) - set(released)

    def _is_hopeless(self, blocked: BlockedCall) -> bool:
        left = [self._ranks[rank].has_left for rank in blocked.absent]
        return bool(left) and (all(left) if blocked.any_source else any(left))

    def _explain(self, blocked: BlockedCall) -> BlockedCall:
        group, wait = blocked.group, blocked.waits[0]
        waits = {wait.rank: wait for wait in blocked.waits}
        if blocked.is_message and wait.call.peer != NO_PEER:
            peers = [group.rank_at(wait.call.peer)]
        else:
            peers = [rank for rank in group.ranks if rank not in waits]
        blocked.any_source = blocked.is_message and len(peers) > 1
        for rank in (rank for rank in peers if rank is not None):
            member = group.members.get(rank)
            if member is None:
                (blocked.absent if self._never_joined(rank) else blocked.unknown).append(rank)
            elif self._has_issued(member, wait):
                if self._device_is_behind(member, wait):
                    blocked.unstarted.append(rank)
            elif group.group.aligned and self._is_known_absent(member, wait):
                blocked.absent.append(rank)
            else:
                blocked.unknown.append(rank)
        blocked.unstarted += [rank for rank, own in waits.items() if not own.started]
        blocked.late = self._latecomers(blocked)
        blocked.absent += blocked.late
        return blocked

    def _device_is_behind(self, member: Member, wait: Wait) -> bool:
        """Whether it has yet to start its part in the call that `wait` is in."""
        call, index = wait.call, wait.group.members[wait.rank].index

        def is_in_same_queue(own: Call) -> bool:
            if call.op.is_point_to_point:
                return (own.op, own.peer) == (counterpart(call.op), index)
            return not own.op.is_point_to_point

        return any(
            own.call.seq <= call.seq and not own.started
            for own in self._ranks[member.rank].waits
            if own.group is wait.group and is_in_same_queue(own.call)
        )

    def _never_joined(self, rank: int) -> bool:
        """It is still making its groups, so it has no record of this one."""
        return rank in self._ranks and self._ranks[rank].in_setup

    def _has_issued(self, member: Member, wait: Wait) -> bool:
        call = wait.call
        if call.op == Op.COMM_DESTROY:
            return self._ranks[member.rank].has_left
        if not call.op.is_point_to_point:
            return member.issued >= call.seq
        index, op = wait.group.members[wait.rank].index, counterpart(call.op)
        if (
            call.seq
            and index is not None
            and member.messages.get((op, index, call.tag), 0) >= call.seq
        ):
            return True
        # An any-source receive has no position until it ends.
        return any(
            other.group is wait.group
            and (other.call.op, other.call.tag) == (op, call.tag)
            and other.call.peer in (index, NO_PEER)
            and not (call.seq and other.call.seq)
            for other in self._ranks[member.rank].waits
        )

    def _is_known_absent(self, member: Member, wait: Wait) -> bool:
        state = self._ranks[member.rank]
        if state.may_await_earlier_call:  # then the others' devices may not have got here either
            return False
        if not member.exact:
            return any(w.group is wait.group and w.call.seq < wait.call.seq for w in state.waits)
        if member.process.ending is not None or not member.process.sees.life:
            return True
        # A trace that stops before the wait, or early in it, may just be an old copy, or have
        # lost its collector.
        return (
            member.process.last_seen_ns + state.slack_ns
            >= wait.call.issued_ns + wait.waited_ns // 2
        )

    def _latecomers(self, blocked: BlockedCall) -> list[int]:
        gave_up = [w for w in blocked.waits if w.failure is Failure.TIMEOUT and w.call.done_ns]
        if not gave_up:
            return []
        first_by_host: dict[str, int] = {}
        for wait in sorted(gave_up, key=lambda wait: -wait.call.done_ns):
            first_by_host[self._ranks[wait.rank].process.header.host] = wait.call.done_ns
        shortest = min(wait.waited_ns for wait in gave_up)

        def is_late(wait: Wait) -> bool:
            host = self._ranks[wait.rank].process.header.host
            if host in first_by_host:
                return wait.call.issued_ns > first_by_host[host]
            return wait.failure is Failure.PEER_LOST and 0 < wait.waited_ns < shortest // 10

        return [wait.rank for wait in blocked.waits if is_late(wait)]


def _is_beside(wait: Wait, awaited_in: list[BlockedCall]) -> bool:
    """Whether the thread that waits is another than the one that the rank's peers wait for."""
    members = (blocked.group.members.get(wait.rank) for blocked in awaited_in)
    return wait.aside and all(m and m.thread not in (0, wait.call.thread) for m in members)


def _oldest_per_group(state: RankState) -> list[Wait]:
    """Later collectives of a group only queue behind the oldest one that holds the rank."""
    holding = state.holding_waits
    if state.unreached:  # its device stands, so its later calls could not end even with their peers
        holding = [wait for wait in holding if not wait.started]
    messages = []
    oldest: dict[GroupState, Wait] = {}
    for wait in holding:
        if wait.call.op.is_point_to_point:
            messages.append(wait)
        else:
            oldest.setdefault(wait.group, wait)
    return [*oldest.values(), *messages]
