"""Which members a group keeps waiting for. No clock is compared with another.

All members leave an all-reduce together, so each spends the same time until the next one ends: some
on its own work, the rest waiting. A straggler works longer and waits less than the others. A rank
that is late only because it waited in another group has not worked longer, and is not named.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from pytracer.analysis.model.timing.samples import GroupSamples
from pytracer.trace.calls import Column

_NOISE_NS = 500_000
LEAST_LOST_NS = 250_000_000  # less is not worth anybody's time, and may be noise
_LEAST_SHARE = 0.05  # of the time in training
_FEWEST_TIMES = 4
_LEAST_CONSISTENCY = 0.7
_CHANCE = 0.005  # of naming somebody when all are equally likely to be late


class Lateness(Struct, frozen=True):
    rank: int
    by_position: Column  # time lost, in ns, at each of the group's sampled positions
    often: Column  # the indices of those at which it was about as late as usual, or later
    usual_ns: int
    lost_ns: int
    on_time: int  # a rank to compare it with


def late_members(sampled: GroupSamples) -> Iterator[Lateness]:
    ranks = list(sampled.members)
    if len(ranks) < 2 or len(sampled.positions) < _FEWEST_TIMES:
        return
    worked, waited, complete = _times_of(sampled)
    steady_ns = _without_pauses(worked[0] + waited[0]) @ sampled.weights
    # The lower median of work and the upper one of waits, so that one of two nodes can be slow.
    worked -= _nth_least(worked, (len(ranks) - 1) // 2)
    np.subtract(_nth_least(waited, len(ranks) // 2), waited, out=waited)
    late = np.minimum(worked, waited, out=worked)
    late *= complete & (late >= _NOISE_NS)
    lost = np.einsum("mp,p->m", late, sampled.weights)
    worst = late.max(axis=0)
    on_time = ranks[int(np.argmin(lost))]
    for index in np.flatnonzero(lost >= max(LEAST_LOST_NS, _LEAST_SHARE * steady_ns)):
        own = late[index]
        usual = _usual(own, sampled.weights)
        often = np.flatnonzero(own >= usual / 2)
        if _is_habit(len(often), late, worst >= usual / 2, usual):
            yield Lateness(ranks[index], own, often, int(usual), int(lost[index]), on_time)


def _times_of(sampled: GroupSamples) -> tuple[Column, Column, Column]:
    """Work and waits by member and position, and the positions that every member has."""
    worked, waited = np.empty((2, len(sampled.members), len(sampled.positions)), np.float32)
    complete = np.ones(len(sampled.positions), bool)
    for rows, table in sampled.tables():
        worked[rows], waited[rows] = table["worked_ns"], table["waited_ns"]
        complete &= table["began_ns"].min(axis=0) > 0
    return worked, waited, complete


def _nth_least(values: Column, index: int) -> Column:
    by_position = values.T.copy()  # or each step of the search would miss the cache
    by_position.partition(index)
    return by_position[:, index].copy()


def _without_pauses(times: Column) -> Column:
    """Caps the few longest, such as start-up and a checkpoint."""
    return np.asarray(np.minimum(times, np.sort(times)[-_FEWEST_TIMES]))


def _usual(late: Column, weights: Column) -> float:
    """The lateness that accounts for the middle of the time lost."""
    order = np.argsort(late)
    sizes = _without_pauses(late)[order]
    lost = np.cumsum(sizes * weights[order])
    return max(float(sizes[np.searchsorted(lost, lost[-1] / 2)]), _NOISE_NS)


def _is_habit(times: int, late: Column, occasions: Column, usual: float) -> bool:
    """Whether a member was late on more of the occasions than chance explains."""
    count = int(occasions.sum())
    if times < _FEWEST_TIMES or times < _LEAST_CONSISTENCY * count:
        return False
    fair = float((late[:64, occasions] >= usual / 2).mean())  # a sample of members is enough
    fair = min(max(fair, 1 / len(late)), 0.5)
    share = times / count
    # The Chernoff bound on the binomial tail.
    surprise = share * math.log(share / fair)
    if share < 1:
        surprise += (1 - share) * math.log((1 - share) / (1 - fair))
    return len(late) * math.exp(-count * surprise) < _CHANCE
