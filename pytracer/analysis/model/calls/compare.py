"""Compares a group's members one at a time, keeping a single copy of the group's history."""

from __future__ import annotations

import numpy as np

from pytracer.trace.calls import Column, as_column

CLASHES_KEPT = 16


class Reference:
    """For each position, the signature of the first member that was seen there."""

    def __init__(self) -> None:
        self._positions = self._signatures = b""  # of int64: bytes are much quicker to compare

    def compare(self, positions: bytes, signatures: bytes) -> dict[int, int]:
        """Adds a member's sorted history. Returns its first signatures that differ, by position."""
        if self._positions.startswith(positions) and self._signatures.startswith(signatures):
            return {}
        if positions.startswith(self._positions) and signatures.startswith(self._signatures):
            self._positions, self._signatures = positions, signatures
            return {}
        return self._merge(as_column(positions), as_column(signatures))

    def _merge(self, positions: Column, signatures: Column) -> dict[int, int]:
        known, expected = as_column(self._positions), as_column(self._signatures)
        at = known.searchsorted(positions)
        is_new = known.take(at, mode="clip") != positions
        differs = ~is_new & (expected.take(at, mode="clip") != signatures)
        if is_new.any():
            self._positions = np.insert(known, at[is_new], positions[is_new]).tobytes()
            self._signatures = np.insert(expected, at[is_new], signatures[is_new]).tobytes()
        clashes = differs.nonzero()[0][:CLASHES_KEPT]
        return dict(zip(positions[clashes].tolist(), signatures[clashes].tolist(), strict=True))

    def between(self, after: int, through: int) -> tuple[Column, Column]:
        positions = as_column(self._positions)
        start, end = positions.searchsorted((after, through), "right")
        return positions[start:end], as_column(self._signatures)[start:end]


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
