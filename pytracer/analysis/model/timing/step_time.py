"""Where a rank's steps spend their time, from one call or landmark to the next."""

from typing import NamedTuple

import numpy as np

from pytracer.trace.process import Process
from pytracer.trace.trace import Trace, holds_position, step_marks
from pytracer.trace.vocabulary import Flag, Landmark, Op

_FEWEST_STEPS = 3
_MOST_STEPS = 2000
_MOST_RANKS = 8
_MOST_BLOCKS = 64
# From and to: the name of a landmark or an op. Lines move between runs, so they are no part of it.
Stretch = tuple[str, str]


class StepTimes(NamedTuple):
    process: Process
    usual_ns: int
    parts: dict[Stretch, float]  # the time in each, per step
    sites: dict[Stretch, tuple[int, int]]


def step_times(trace: Trace) -> dict[int, StepTimes]:
    """For a few ranks, spread over the job."""
    ranks = list(trace.ranks.items())[:: len(trace.ranks) // _MOST_RANKS + 1]
    return {rank: times for rank, process in ranks if (times := _of(process))}


def _of(process: Process) -> StepTimes | None:
    calls = process.calls(process.storage.blocks[-_MOST_BLOCKS:])
    ends = step_marks(calls)[-_MOST_STEPS:]
    if len(ends) <= _FEWEST_STEPS:
        return None
    lasted = np.diff(calls["issued_ns"][ends])
    wanted = np.isin(calls["op"], (Op.STEP, Op.LANDMARK))
    wanted |= holds_position(calls) & (calls["flags"] & Flag.IN_BACKWARD.value == 0)
    rows = np.flatnonzero(wanted[ends[0] : ends[-1] + 1]) + ends[0]
    kinds = np.where(calls["op"][rows] == Op.LANDMARK, -calls["tag"][rows], calls["op"][rows])
    pairs, firsts, which = np.unique(
        np.stack([kinds[:-1], kinds[1:]]), axis=1, return_index=True, return_inverse=True
    )
    table = np.zeros((pairs.shape[1], len(lasted)))
    steps = np.searchsorted(ends, rows[1:]) - 1
    np.add.at(table, (which.ravel(), steps), np.diff(calls["issued_ns"][rows]))
    names = [(_name(first), _name(second)) for first, second in pairs.T.tolist()]
    sites = [(int(calls["site"][rows[at]]), int(calls["site"][rows[at + 1]])) for at in firsts]
    parts = dict(zip(names, np.median(table, axis=1).tolist(), strict=True))
    return StepTimes(process, int(np.median(lasted)), parts, dict(zip(names, sites, strict=True)))


def _name(kind: int) -> str:
    return str(Landmark(-kind) if -kind in list(Landmark) else Op(max(kind, 0)))
