"""Compares a group's members one at a time, keeping a single copy of the group's history."""

from __future__ import annotations

import numpy as np

from pytracer.trace.calls import Column

CLASHES_KEPT = 16


class Reference:
    """For each position, the signature of the first member that was seen there."""

    def __init__(self) -> None:
        self._positions: Column = np.empty(0, np.int64)
        self._signatures: Column = np.empty(0, np.int64)

    def compare(self, positions: Column, signatures: Column) -> dict[int, int]:
        """Adds a member's sorted history. Returns its first signatures that differ, by position."""
        shared = min(len(positions), len(self._positions))
        if (positions[:shared] == self._positions[:shared]).all():
            clashes = (signatures[:shared] != self._signatures[:shared]).nonzero()[0]
            if len(positions) > shared:
                self._positions = positions.copy()
                self._signatures = np.concatenate([self._signatures, signatures[shared:]])
        else:
            at = np.searchsorted(self._positions, positions)
            nearest = at.clip(max=len(self._positions) - 1)
            known = self._positions[nearest] == positions
            clashes = np.flatnonzero(known & (self._signatures[nearest] != signatures))
            if not known.all():
                self._positions = np.insert(self._positions, at[~known], positions[~known])
                self._signatures = np.insert(self._signatures, at[~known], signatures[~known])
        if not len(clashes):
            return {}
        clashes = clashes[:CLASHES_KEPT]
        return dict(zip(positions[clashes].tolist(), signatures[clashes].tolist(), strict=True))

    def between(self, after: int, through: int) -> tuple[Column, Column]:
        start, end = np.searchsorted(self._positions, (after, through), "right")
        return self._positions[start:end], self._signatures[start:end]


class Balance:
    """Sums a number over members, at the positions that all of them have reached."""

    def __init__(self) -> None:
        self._positions: Column | None = None
        self._sums: Column = np.empty(0, np.int64)
        self.members = 0

    def add(self, positions: Column, values: Column) -> None:
        self.members += 1
        if self._positions is None:
            self._positions, self._sums = positions.copy(), values
        elif np.array_equal(positions, self._positions):
            self._sums = self._sums + values
        else:
            shared, ours, theirs = np.intersect1d(self._positions, positions, return_indices=True)
            self._positions, self._sums = shared, self._sums[ours] + values[theirs]

    def first_unbalanced(self) -> int | None:
        off = np.flatnonzero(self._sums)
        return int(self._positions[off[0]]) if self._positions is not None and len(off) else None
