"""How much of a long job the page reads: the fault's surroundings, and the time of every step."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytracer.analysis.model.calls.recall import blocks_between
from pytracer.analysis.model.state import Member, RankState
from pytracer.trace.calls import Calls
from pytracer.trace.trace import step_marks

_AROUND_THE_FAULT = 64
_MOST_STEP_BARS = 300
_FEWEST_STEPS = 3


def calls_to_draw(state: RankState, most: int, fault: tuple[Member, int] | None) -> Calls:
    """At least the last `most`, and those near a position of a group."""
    storage = state.process.storage
    if not storage.past:
        return state.process.calls()
    wanted, rows = set(), len(state.process.calls(())) if most > 1000 else most
    for block in reversed(storage.blocks if rows < most else ()):
        wanted.add(block)
        if (rows := rows + block.rows) >= most:
            break
    if fault:
        member, seq = fault
        wanted.update(blocks_between(member, seq - _AROUND_THE_FAULT, seq + _AROUND_THE_FAULT))
    return state.process.calls(sorted(wanted, key=lambda block: block.first_call))


def step_plot(state: RankState, origin_ns: int) -> dict[str, Any] | None:
    """Where steps outnumber bars, the slowest speaks for its neighbours."""
    calls = state.process.calls()
    marks = step_marks(calls)
    numbers, ends = calls["seq"][marks], (calls["issued_ns"][marks] - origin_ns) / 1e9
    whole = np.flatnonzero(np.diff(numbers) == 1) + 1
    if len(whole) < _FEWEST_STEPS:
        return None
    bars = []
    for rows in np.array_split(whole, min(len(whole), _MOST_STEP_BARS)):
        slowest = rows[np.argmax(ends[rows] - ends[rows - 1])]
        span = numbers[[rows[0], rows[-1], slowest]].tolist()
        bars.append([*span, *np.round(ends[[slowest - 1, slowest]], 6).tolist()])
    return {"rank": state.rank, "bars": bars}
