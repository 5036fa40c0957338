"""How far the ranks' clocks are apart, from the collectives themselves.

Nobody leaves an all-reduce before everybody has entered it. That bounds the offset of two clocks
from both sides, and the estimate is the usual difference between the times of leaving.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec import Struct

from pytracer.analysis.model.state import RankState
from pytracer.analysis.model.timing.samples import GroupSamples, Samples
from pytracer.trace.calls import Column
from pytracer.trace.process import Process


class Offset(Struct, frozen=True):
    ahead_ns: int  # of the first rank's clock
    uncertainty_ns: int

    def agrees_with(self, other: Offset) -> bool:
        return abs(self.ahead_ns - other.ahead_ns) <= self.uncertainty_ns + other.uncertainty_ns


class Clock(Struct, frozen=True):
    host: str
    ranks: tuple[int, ...]
    offset: Offset | None  # None when no finished collective ties it to the first


def estimate_clocks(ranks: Mapping[int, Process], sampled: Samples) -> list[Clock]:
    """A clock per host, or more where ranks that give one host name plainly differ."""
    hosts: dict[str, list[int]] = defaultdict(list)
    for rank, process in ranks.items():
        hosts[process.header.host].append(rank)
    offsets = _offsets(ranks, hosts, list(sampled.groups.values()))
    return [clock for host, own in hosts.items() for clock in _clocks_of(host, own, offsets)]


def may_be_apart(sampled: Samples, by_ns: int) -> bool:
    """A quick look at one collective of each group, which spares most jobs the estimate."""
    for group in sampled.groups.values():
        middle = group.at(len(group.positions) // 2)
        if not middle["began_ns"].all() or np.ptp(middle["ended_ns"]) > by_ns:
            return True
    return False


def offsets_by_rank(clocks: list[Clock], states: Mapping[int, RankState]) -> dict[int, int]:
    """A rank that no clock lists goes by its host's."""
    known = [(clock, clock.offset.ahead_ns) for clock in clocks if clock.offset]
    by_host = {clock.host: ahead for clock, ahead in reversed(known)}
    own = {rank: ahead for clock, ahead in known for rank in clock.ranks}
    return {r: own.get(r, by_host.get(s.process.header.host, 0)) for r, s in states.items()}


def _offsets(
    ranks: Mapping[int, Process], hosts: dict[str, list[int]], groups: list[GroupSamples]
) -> dict[int, Offset]:
    """Spreads from the first rank through shared groups, and through shared hosts after that."""
    memberships: dict[int, list[GroupSamples]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: -len(group.positions)):
        for rank in group.members:
            memberships[rank].append(group)
    first = min(memberships or ranks, default=0)
    offsets, queue = {first: Offset(0, 0)}, deque([first] if ranks else [])
    used: set[GroupSamples] = set()
    while queue:
        anchor = queue.popleft()
        for group in memberships[anchor]:
            if group not in used:
                used.add(group)
                for rank, offset in _relative_to(anchor, offsets[anchor], group):
                    if rank not in offsets:
                        queue.append(rank)
                    if rank not in offsets or offset.uncertainty_ns < offsets[rank].uncertainty_ns:
                        offsets[rank] = offset
        if not queue:
            for known in list(offsets):
                neighbours = [r for r in hosts[ranks[known].header.host] if r not in offsets]
                offsets.update(dict.fromkeys(neighbours, offsets[known]))
                queue += neighbours
    return offsets


def _relative_to(anchor: int, base: Offset, group: GroupSamples) -> Iterator[tuple[int, Offset]]:
    for rank in group.members:
        if rank != anchor and (step := _between(group.of(anchor), group.of(rank))):
            total = base.ahead_ns + step.ahead_ns, base.uncertainty_ns + step.uncertainty_ns
            yield rank, Offset(*total)


def _between(a: Column, b: Column) -> Offset | None:
    shared = (a["began_ns"] > 0) & (b["began_ns"] > 0)
    if not shared.any():
        return None
    least = int((b["began_ns"] - a["ended_ns"])[shared].max())
    most = int((b["ended_ns"] - a["began_ns"])[shared].min())
    least, most = sorted((least, most))  # they cross when a clock drifts or is stepped
    leaving = np.sort((b["ended_ns"] - a["ended_ns"])[shared])
    ahead = min(max(int(leaving[len(leaving) // 2]), least), most)
    return Offset(ahead, max(ahead - least, most - ahead))


def _clocks_of(host: str, ranks: list[int], offsets: dict[int, Offset]) -> Iterator[Clock]:
    if ranks[0] not in offsets:
        yield Clock(host, tuple(ranks), None)
        return
    while ranks:
        best = min((offsets[rank] for rank in ranks), key=lambda offset: offset.uncertainty_ns)
        yield Clock(host, tuple(rank for rank in ranks if offsets[rank].agrees_with(best)), best)
        ranks = [rank for rank in ranks if not offsets[rank].agrees_with(best)]
