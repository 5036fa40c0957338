"""Samples the collectives that hold all members until the last has come.

Stragglers and clock offsets are both read from these. The analyser's one pass fills them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from pytracer.analysis.model.state import GroupState
from pytracer.common.progress_bars import counted
from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Trimmed
from pytracer.trace.process import Process
from pytracer.trace.rank_map import map_ranks
from pytracer.trace.trace import with_device_times
from pytracer.trace.vocabulary import Flag, Op

# A broadcast, a reduce or a message can end on one rank before another has begun it.
_SYNCHRONISING = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.BARRIER)
_SYNCHRONISES = np.array([op in _SYNCHRONISING for op in Op])
_SAMPLES_IN_ALL = 1 << 18
_RECENT_ROWS = 3000  # about the fewest that a trace file keeps
_FEWEST_SAMPLES, _MOST_SAMPLES = 64, 8192


@dataclass(frozen=True, slots=True)
class Timings:
    """One rank's calls that ended well, in order of issue."""

    rows: Column  # in its `Calls`
    began_ns: Column
    ended_ns: Column
    released_ns: Column  # when the rank went on: later than the end, if it waited only then
    worked_ns: Column  # a running total of its time outside calls, when it began to wait


@dataclass(frozen=True, slots=True)
class Sample:
    """One member at its group's sampled positions. `began_ns` is 0 where it has no record."""

    began_ns: Column
    ended_ns: Column
    worked_ns: Column  # time outside calls since the group's previous synchronising call
    waited_ns: Column  # and the time inside them


@dataclass(eq=False)
class GroupSamples:
    positions: Column
    weights: Column  # how many positions each stands for
    count: int  # of the positions that were sampled from
    span_ns: int
    members: dict[int, Sample] = field(default_factory=dict)  # by rank


class Samples:
    def __init__(self) -> None:
        self.groups: dict[GroupState, GroupSamples] = {}

    def add(
        self, rank: int, process: Process, calls: Calls, groups: Mapping[int, GroupState]
    ) -> None:
        if not process.sees.life:
            return
        times = timings_of(calls)
        sampled = {id_: group for id_, group in groups.items() if _is_sampled(group)}
        for id_, own, seqs in _synchronising(calls, times, sampled):
            if (group := groups[id_]) not in self.groups:
                self.groups[group] = _choose(seqs, times.released_ns[own], _budget(process, group))
            known = self.groups[group]
            known.members[rank] = _sample(times, own, seqs, known.positions)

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
    return calls.between(max(first, len(calls) - _RECENT_ROWS), len(calls))


def _is_sampled(group: GroupState) -> bool:
    return group.size >= 2 and group.group.aligned


def _budget(process: Process, group: GroupState) -> int:
    return _SAMPLES_IN_ALL // max(process.world_size, group.size)


def _synchronising(
    calls: Calls, times: Timings, groups: Iterable[int]
) -> Iterator[tuple[int, Column, Column]]:
    """For each group that has such calls: their indices in `times`, and their positions."""
    ids, seqs = calls["group"].take(times.rows), calls["seq"].take(times.rows)
    syncs = synchronises(calls).take(times.rows)
    for id_ in groups:
        if len(own := (syncs & (ids == id_)).nonzero()[0]):
            yield id_, own, seqs.take(own)


def _choose_all(process: Process, budgets: dict[int, int]) -> dict[int, GroupSamples]:
    times = timings_of(calls := unbroken_history(process))
    found = _synchronising(calls, times, budgets)
    return {id_: _choose(seqs, times.released_ns[own], budgets[id_]) for id_, own, seqs in found}


def _sample_all(process: Process, positions: dict[int, Column]) -> dict[int, Sample]:
    times = timings_of(calls := unbroken_history(process))
    found = _synchronising(calls, times, positions)
    return {id_: _sample(times, own, seqs, positions[id_]) for id_, own, seqs in found}


def unbroken_history(process: Process) -> Calls:
    """Without the start-up, if the disk cap has dropped what followed it."""
    calls, blocks = process.calls(), process.storage.blocks
    if not (blocks and process.latest(Trimmed)):
        return calls
    return calls.between(int(calls["call"].searchsorted(blocks[0].last_call, "right")), len(calls))


def synchronises(calls: Calls) -> Column:
    """An uneven or empty exchange need not wait for every member."""
    syncs = _SYNCHRONISES.take(calls["op"]) & (
        (calls["count_in"] != 0) | (calls["op"] == Op.BARRIER.value)
    )
    if calls.splits is not None:
        empty = np.append(0, np.cumsum(calls.splits.values == 0))
        syncs &= empty[calls.splits.ends] == empty[calls.splits.starts]
    return np.asarray(syncs)


def timings_of(calls: Calls) -> Timings:
    began, ended = calls["issued_ns"], calls["done_ns"]
    blocked = np.maximum(began, calls["wait_began_ns"])
    if np.bitwise_or.reduce(calls["flags"], initial=0) & Flag.DEVICE_TIMED.value:
        reached, finished = with_device_times(calls)
        timed = reached > 0
        began, blocked = np.where(timed, reached, began), np.where(timed, reached, blocked)
        ended = np.where(timed, finished, ended)
    well = (calls["op"] <= Op.RECV.value) & (calls["parent"] == 0) & (calls["error"] == 0)
    rows = np.flatnonzero(well & (began > 0) & (ended >= began))
    if len(rows) < len(began):
        began, blocked, ended = began.take(rows), blocked.take(rows), ended.take(rows)
    released = np.maximum(ended, blocked)
    return Timings(rows, began, ended, released, _time_between(blocked, released))


def _time_between(starts: Column, ends: Column) -> Column:
    """For each interval, how much time before it no interval covers."""
    total = np.zeros(len(starts), np.int64)
    if (starts[1:] < starts[:-1]).any():
        order = np.argsort(starts, kind="stable")
        total[order] = _time_between(starts[order], ends[order])
    else:
        np.cumsum(np.maximum(starts[1:] - np.maximum.accumulate(ends[:-1]), 0), out=total[1:])
    return total


def _choose(seqs: Column, ends: Column, budget: int) -> GroupSamples:
    """Samples in proportion to time, so that one slow collective in a thousand is still seen."""
    wanted = min(max(budget, _FEWEST_SAMPLES), _MOST_SAMPLES)
    ends = np.maximum.accumulate(ends) - ends[0]
    span = int(ends[-1])
    if len(seqs) <= wanted or span < wanted:
        return GroupSamples(seqs[:wanted].copy(), np.ones(len(seqs[:wanted])), len(seqs), span)
    jitter = np.random.default_rng(0).random(wanted)  # an even grid would beat against the steps
    moments = ((np.arange(wanted) + jitter) * (span / wanted)).clip(1, span)
    chosen, hits = np.unique(np.searchsorted(ends, moments), return_counts=True)
    weights = hits * (span / wanted) / (ends[chosen] - ends[chosen - 1])
    return GroupSamples(seqs[chosen], weights, len(seqs), span)


def _sample(times: Timings, own: Column, seqs: Column, positions: Column) -> Sample:
    at = seqs[:-1].searchsorted(positions)
    now, before = own.take(at), own.take(at - 1, mode="clip")
    worked = times.worked_ns.take(now) - times.worked_ns.take(before)
    waited = times.released_ns.take(now) - times.released_ns.take(before) - worked
    began = times.began_ns.take(now) * (seqs.take(at) == positions)
    ended = times.ended_ns.take(now)
    return Sample(began, ended, worked.astype(np.float32), waited.astype(np.float32))
