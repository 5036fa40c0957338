"""Finds a mismatch behind many harmless differences, such as labels that only some ranks know."""

from __future__ import annotations

import numpy as np

from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.state import GroupState
from pytracer.trace.calls import Column
from pytracer.trace.signatures import known_fields


def first_real_clash(job: Alignment, group: GroupState) -> int | None:
    """Reads every member again, and compares field by field what both sides know."""
    positions: Column = np.empty(0, np.int64)
    agreed: Column | None = None
    clashes = []
    for member in group.members.values():
        calls = job.collectives_of(member)
        seqs, rows = np.unique(calls["seq"], return_index=True)
        own = known_fields(calls)[rows]
        merged = np.union1d(positions, seqs)
        table = np.zeros((len(merged), own.shape[1]), np.int64)
        if agreed is not None:
            table[np.searchsorted(merged, positions)] = agreed
        at = np.searchsorted(merged, seqs)
        differs = ((table[at] != own) & (table[at] != 0) & (own != 0)).any(axis=1)
        clashes += seqs[differs & (seqs > 0)][:1].tolist()
        table[at] = np.where(table[at] != 0, table[at], own)
        positions, agreed = merged, table
    return min(clashes, default=None)
