"""Samples the collectives that hold all members until the last has come.

Stragglers and clock offsets are both read from these. The analyser's one pass fills them.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np
from msgspec import Struct

from pytracer._readers import Meetings
from pytracer.analysis.model.state import GroupState
from pytracer.common.progress_bars import counted
from pytracer.trace.calls import Calls, Column, as_column
from pytracer.trace.events import Trimmed
from pytracer.trace.process import Process
from pytracer.trace.rank_map import map_ranks

_SAMPLES_IN_ALL = 1 << 18
RECENT_ROWS = 3000  # about the fewest that a trace file keeps
_FEWEST_SAMPLES, _MOST_SAMPLES = 64, 8192
_MEMBERS_AT_A_TIME = 64
# A member at one of its group's sampled positions.
SAMPLE = np.dtype(
    [
        ("began_ns", "i8"),  # 0 where it has no record
        ("ended_ns", "i8"),
        ("worked_ns", "f4"),  # time outside calls since the group's previous synchronising call
        ("waited_ns", "f4"),  # and the time inside them
    ]
)


class GroupSamples(Struct, eq=False):
    positions: Column
    weights: Column  # how many positions each stands for
    count: int  # of the positions that were sampled from
    span_ns: int
    members: dict[int, bytes] = {}  # by rank, a SAMPLE for each position

    def of(self, rank: int) -> Column:
        return np.frombuffer(self.members[rank], SAMPLE)

    def at(self, index: int) -> Column:
        """Every member at one position."""
        start, end = index * SAMPLE.itemsize, (index + 1) * SAMPLE.itemsize
        return np.frombuffer(b"".join([own[start:end] for own in self.members.values()]), SAMPLE)

    def tables(self) -> Iterator[tuple[slice, Column]]:
        """A row for each member, a few members at a time: fresh memory is slow to fill."""
        members = list(self.members.values())
        for first in range(0, len(members), _MEMBERS_AT_A_TIME):
            rows = slice(first, first + _MEMBERS_AT_A_TIME)
            table = np.frombuffer(b"".join(members[rows]), SAMPLE)
            yield rows, table.reshape(-1, len(self.positions))


class Samples:
    def __init__(self) -> None:
        self.groups: dict[GroupState, GroupSamples] = {}

    def add(
        self, rank: int, process: Process, times: Meetings, groups: Mapping[int, GroupState]
    ) -> None:
        if not process.sees.life:
            return
        for id_, group in groups.items():
            known = self.groups.get(group)
            if known is None and _is_sampled(group):
                known = _choose(times.of(id_), _budget(process, group))
            if known and (sample := times.sample(id_, known.positions.tobytes())):
                self.groups[group], known.members[rank] = known, sample

    def of_all_history(self) -> Samples:
        """The same groups, from every call that is kept: a map over ranks, in two rounds."""
        budgets: dict[Process, dict[int, int]] = defaultdict(dict)
        places: dict[tuple[Process, int], tuple[GroupState, int]] = {}
        for group, recent in self.groups.items():
            for member in group.members.values():
                places[member.process, member.group_id] = group, member.rank
            first = group.members[next(iter(recent.members))]
            budgets[first.process][first.group_id] = _budget(first.process, group)
        whole = Samples()
        for process, chosen in zip(budgets, map_ranks(_choose_all, budgets.items()), strict=True):
            whole.groups |= {places[process, id_][0]: own for id_, own in chosen.items()}
        wanted: dict[Process, dict[int, Column]] = defaultdict(dict)
        for (process, id_), (group, _) in places.items():
            if group in whole.groups and process.sees.life:
                wanted[process][id_] = whole.groups[group].positions
        results = map_ranks(_sample_all, wanted.items())
        for process, found in zip(counted(wanted, "timing", "rank"), results, strict=True):
            for id_, sample in found.items():
                group, rank = places[process, id_]
                whole.groups[group].members[rank] = sample
        return whole


def recent_calls(process: Process, calls: Calls) -> Calls:
    """Times cannot be followed across calls that were not read."""
    if not (past := process.storage.past):
        return calls
    first = int(calls["call"].searchsorted(past.through, "right"))
    return calls.between(max(first, len(calls) - RECENT_ROWS), len(calls))


def _is_sampled(group: GroupState) -> bool:
    return group.size >= 2 and group.group.aligned


def _budget(process: Process, group: GroupState) -> int:
    return _SAMPLES_IN_ALL // max(process.world_size, group.size)


def _choose_all(process: Process, budgets: dict[int, int]) -> dict[int, GroupSamples]:
    times = unbroken_history(process).table().meetings()
    chosen = {id_: _choose(times.of(id_), budget) for id_, budget in budgets.items()}
    return {id_: own for id_, own in chosen.items() if own}


def _sample_all(process: Process, positions: dict[int, Column]) -> dict[int, bytes]:
    times = unbroken_history(process).table().meetings()
    samples = {id_: times.sample(id_, own.tobytes()) for id_, own in positions.items()}
    return {id_: own for id_, own in samples.items() if own}


def unbroken_history(process: Process) -> Calls:
    """Without the start-up, if the disk cap has dropped what followed it."""
    calls, blocks = process.calls(), process.storage.blocks
    if not (blocks and process.latest(Trimmed)):
        return calls
    return calls.between(int(calls["call"].searchsorted(blocks[0].last_call, "right")), len(calls))


def _choose(meetings: tuple[bytes, bytes] | None, budget: int) -> GroupSamples | None:
    """Samples in proportion to time, so that one slow collective in a thousand is still seen."""
    if not meetings:
        return None
    seqs, each = as_column(meetings[0]), np.frombuffer(meetings[1], SAMPLE)
    wanted = min(max(budget, _FEWEST_SAMPLES), _MOST_SAMPLES)
    ends = np.maximum.accumulate(np.cumsum(each["worked_ns"].astype(float) + each["waited_ns"]))
    span = int(ends[-1])
    if len(seqs) <= wanted or span < wanted:
        return GroupSamples(seqs[:wanted].copy(), np.ones(len(seqs[:wanted])), len(seqs), span)
    moments = np.minimum(np.maximum(_grid(wanted) * (span / wanted), 1), span)
    hits = np.bincount(ends.searchsorted(moments))
    chosen = hits.nonzero()[0]
    weights = hits[chosen] * (span / wanted) / (ends[chosen] - ends[chosen - 1])
    return GroupSamples(seqs[chosen], weights, len(seqs), span)


@lru_cache(maxsize=8)
def _grid(points: int) -> Column:
    """An even one would beat against the steps."""
    jitter = random.Random(0)  # numpy's generators take longer to import than a small job to read
    return np.array([point + jitter.random() for point in range(points)])
