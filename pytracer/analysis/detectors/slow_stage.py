"""A straggler in a job whose ranks never all meet, such as a pure pipeline.

Ranks that exchange data move at one pace, so the one that holds the rest up is at work for a
larger share of the time than they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytracer.analysis.describe import describe_origin, duration, sentence, short_site
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.lateness import LEAST_LOST_NS, late_members
from pytracer.analysis.pace import is_meeting, timings_of
from pytracer.analysis.state import RankState
from pytracer.ranges import name_ranks
from pytracer.trace.calls import Call, Column
from pytracer.trace.trace import global_peers
from pytracer.trace.vocabulary import Op

_ENOUGH_MEETINGS = 10  # for the straggler detector, which is sharper
_MOST_RANKS = 512  # their calls are read a second time
_PARTS, _FEWEST_SLOW_PARTS = 10, 8
_LEAST_EXCESS = 0.2  # stages are never quite equal
_NOISE_PER_CALL_NS = 500_000


@dataclass(frozen=True, slots=True)
class _Stage:
    """One rank's run, cut into parts of equally many calls."""

    state: RankState
    partners: set[int]
    calls: int
    lasted_ns: Column
    busy: Column  # the share of each part spent outside calls
    after_most_work: Call


def detect(job: Job) -> Iterator[Finding]:
    meetings = max((pace.meetings for pace in job.pace.groups.values()), default=0)
    if meetings >= _ENOUGH_MEETINGS or len(job.ranks) > _MOST_RANKS:
        return
    if any(late for pace in job.pace.groups.values() for late in late_members(pace)):
        return
    stages = {rank: stage for rank, state in job.ranks.items() if (stage := _stage(job, state))}
    for linked in _linked(stages):
        spans = [stage.lasted_ns.sum() for stage in linked]
        if len(linked) < 2 or max(spans) > 2 * min(spans):
            continue
        usual = np.sort([stage.busy for stage in linked], axis=0)[(len(linked) - 1) // 2]
        if slow := [stage for stage in linked if _is_slow(stage, usual)]:
            yield _finding(slow, linked, usual)


def _stage(job: Job, state: RankState) -> _Stage | None:
    process = state.process
    if process.header.origin != "trace" or state.calls <= _PARTS:
        return None
    calls = job.calls_of(process)
    times = timings_of(calls)
    loose = np.flatnonzero(~is_meeting(calls)[times.rows])
    if len(loose) <= max(_PARTS, len(times.rows) // 2):
        return None
    edges = loose[np.linspace(0, len(loose) - 1, _PARTS + 1).astype(int)]
    lasted = np.maximum(np.diff(np.maximum.accumulate(times.released_ns)[edges]), 1)
    busy = (np.diff(np.maximum.accumulate(times.worked_ns)[edges]) / lasted).clip(0, 1)
    rows = times.rows[loose]
    is_message = calls["op"][rows] > Op.COALESCED
    partners = set(global_peers(process, calls)[rows[is_message]].tolist())
    for id_ in process.groups.keys() & calls["group"][rows[~is_message]].tolist():
        partners.update(process.groups[id_].ranks)
    sites, which = np.unique(calls["site"][rows[1:]], return_inverse=True)
    work = np.bincount(which, np.diff(times.worked_ns, prepend=0)[loose[1:]], len(sites))
    call = calls.row(int(rows[1:][np.argmax(which == np.argmax(work))]))
    return _Stage(state, partners, len(rows), lasted, busy, call)


def _linked(stages: dict[int, _Stage]) -> Iterator[list[_Stage]]:
    left = dict(stages)
    while left:
        found = [left.pop(next(iter(left)))]
        for stage in found:
            found += [left.pop(rank) for rank in sorted(stage.partners & left.keys())]
        yield found


def _lost_ns(stage: _Stage, usual: Column) -> int:
    return int((stage.busy - usual) @ stage.lasted_ns)


def _is_slow(stage: _Stage, usual: Column) -> bool:
    habitual = int((stage.busy - usual >= _LEAST_EXCESS).sum()) >= _FEWEST_SLOW_PARTS
    least = max(LEAST_LOST_NS, _NOISE_PER_CALL_NS * stage.calls)
    return habitual and _lost_ns(stage, usual) >= least


def _finding(slow: list[_Stage], linked: list[_Stage], usual: Column) -> Finding:
    worst = max(slow, key=lambda stage: _lost_ns(stage, usual))
    rank, process, call = worst.state.rank, worst.state.process, worst.after_most_work
    culprits = tuple(sorted(stage.state.rank for stage in slow))
    others = [stage.state.rank for stage in linked if stage.state.rank not in culprits]
    lost, span = _lost_ns(worst, usual), int(worst.lasted_ns.sum())
    own, typical = (np.average(share, weights=worst.lasted_ns) for share in (worst.busy, usual))
    evidence = [f"Rank {rank} is at work {own:.0%} of the time, and a typical peer {typical:.0%}."]
    if origin := describe_origin(process, call):
        evidence.append(f"Most of its work comes before {call.op}, from {origin}")
    site = short_site(process, call.site) or f"its {call.op}"
    return Finding(
        Kind.STRAGGLER,
        "likely",
        sentence(
            f"{name_ranks(others)} {'keeps' if len(others) == 1 else 'keep'} waiting for "
            f"{name_ranks(culprits)}: about {duration(lost)} lost in {duration(span)} "
            f"({lost / span:.0%})."
        ),
        culprits=culprits,
        evidence=tuple(evidence),
        next_steps=(
            f"Look at what rank {rank} does before {site}. If it is a pipeline stage, move some "
            "of its work to the others.",
        ),
    )
