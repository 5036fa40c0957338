"""How fast collectives moved their data, without the time spent waiting for the last member."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from pytracer.analysis.model.state import GroupState
from pytracer.analysis.model.timing.timings import timings_of
from pytracer.trace.calls import Calls, Column
from pytracer.trace.trace import call_bytes
from pytracer.trace.vocabulary import Op

_SHARED_OUT = (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.GATHER, Op.SCATTER)


class Rate(Struct, frozen=True):
    """The collectives of one op and group size whose sizes share a power of two. Medians."""

    op: Op
    members: int
    smallest_bytes: int
    largest_bytes: int
    calls: int
    transfer_ns: int
    total_ns: int
    bytes_per_second: float

    @property
    def bus_bytes_per_second(self) -> float:
        """What each link carries, as nccl-tests defines it."""
        share = (self.members - 1) / self.members
        factor = 2 * share if self.op == Op.ALL_REDUCE else share if self.op in _SHARED_OUT else 1
        return self.bytes_per_second * factor


class _Transfers:
    """A group's collectives, at the positions that its first member finished."""

    def __init__(self, calls: Calls, rows: Column, meets: Column):
        self.positions, self.ops = calls["seq"][rows], calls["op"][rows]
        self.meets = meets
        self.shortest = np.full(len(rows), np.iinfo(np.int64).max)
        self.sizes, self.last_began, self.last_ended, self.seen = np.zeros((4, len(rows)), np.int64)

    def add(self, positions: Column, sizes: Column, began: Column, ended: Column) -> None:
        at = np.searchsorted(positions, self.positions).clip(max=len(positions) - 1)
        known = positions[at] == self.positions
        self.seen += known
        np.minimum(self.shortest, (ended - began)[at], out=self.shortest, where=known)
        for kept, own in ((self.sizes, sizes), (self.last_began, began), (self.last_ended, ended)):
            np.maximum(kept, own[at], out=kept, where=known)

    def durations(self) -> Column:
        """The last member to enter an all-reduce waits for nobody. Other ops need one clock."""
        return np.asarray(np.where(self.meets, self.shortest, self.last_ended - self.last_began))


class Bandwidth:
    def __init__(self) -> None:
        self._groups: dict[GroupState, _Transfers] = {}

    def add(self, calls: Calls, groups: Mapping[int, GroupState], clock_ahead_ns: int) -> None:
        times = timings_of(calls)
        ids, sizes = calls["group"][times.rows], call_bytes(calls)
        moves_data = calls["op"][times.rows] < Op.BARRIER
        began, ended = times.began_ns - clock_ahead_ns, times.ended_ns - clock_ahead_ns
        for id_, group in groups.items():
            own = np.flatnonzero(moves_data & (ids == id_))
            if len(own) and group.size > 1 and group.group.aligned:
                rows = times.rows[own]
                if group not in self._groups:
                    self._groups[group] = _Transfers(calls, rows, times.synchronises[own])
                self._groups[group].add(calls["seq"][rows], sizes[rows], began[own], ended[own])

    def rates(self) -> list[Rate]:
        """Those that took the most time first."""
        classes: dict[tuple[int, int, int], list[Column]] = defaultdict(list)
        for group, moved in self._groups.items():
            durations = moved.durations()
            whole = (moved.seen == len(group.members)) & (moved.sizes > 0) & (durations > 0)
            ops, pairs = moved.ops[whole], np.stack([moved.sizes[whole], durations[whole]])
            powers = np.ceil(np.log2(pairs[0])).astype(int)
            for op, power in set(zip(ops.tolist(), powers.tolist(), strict=True)):
                classes[op, group.size, power].append(pairs[:, (ops == op) & (powers == power)])
        rates = (_rate(Op(op), size, *np.hstack(parts)) for (op, size, _), parts in classes.items())
        return sorted(rates, key=lambda rate: -rate.total_ns)


def _rate(op: Op, members: int, sizes: Column, durations: Column) -> Rate:
    return Rate(
        op,
        members,
        int(sizes.min()),
        int(sizes.max()),
        len(sizes),
        int(np.median(durations)),
        int(durations.sum()),
        float(np.median(sizes / durations) * 1e9),
    )
