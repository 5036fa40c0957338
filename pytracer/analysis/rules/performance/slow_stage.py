"""A straggler in a job whose ranks never all meet, such as a pure pipeline.

Ranks that exchange data move at one pace, so the one that holds the rest up is at work for a
larger share of the time than they are.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.model.timing.lateness import LEAST_LOST_NS, late_members
from pytracer.analysis.model.timing.samples import unbroken_history
from pytracer.analysis.model.timing.timings import timings_of
from pytracer.analysis.rules.performance.straggler import time_lost
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.process import Process
from pytracer.trace.rank_map import map_ranks
from pytracer.trace.trace import global_peers
from pytracer.trace.vocabulary import Op

_ENOUGH_SAMPLES = 10  # for the straggler rule, which is sharper
_MOST_RANKS = 512  # their calls are read a second time
_PARTS, _FEWEST_SLOW_PARTS = 10, 8
_LEAST_EXCESS = 0.2  # stages are never quite equal
_NOISE_PER_CALL_NS = 500_000


class _Stage(NamedTuple):
    """One rank's run, cut into parts of equally many calls."""

    rank: int
    partners: set[int]
    calls: int
    lasted_ns: Column
    busy: Column  # the share of each part spent outside calls
    after_most_work: Call


@rule("performance.slow_stage")
def slow_stage(job: Job) -> Findings:
    sampled = job.lateness_samples.groups.values()
    if any(group.count >= _ENOUGH_SAMPLES for group in sampled) or len(job.ranks) > _MOST_RANKS:
        return
    if any(late for group in sampled for late in late_members(group)):
        return
    timed = [(state.process, state.rank) for state in job.traced if state.calls > _PARTS]
    if job.times_all_history:
        found = map_ranks(_stage_over_all_history, timed)
    else:
        found = (_stage(process, rank, job.timed_calls_of(process)) for process, rank in timed)
    stages = {stage.rank: stage for stage in found if stage}
    for linked in _linked(stages):
        spans = [stage.lasted_ns.sum() for stage in linked]
        if len(linked) < 2 or max(spans) > 2 * min(spans):
            continue
        usual = np.sort([stage.busy for stage in linked], axis=0)[(len(linked) - 1) // 2]
        if slow := [stage for stage in linked if _is_slow(stage, usual)]:
            yield _finding(job, slow, linked, usual)


def _stage_over_all_history(process: Process, rank: int) -> _Stage | None:
    return _stage(process, rank, unbroken_history(process))


def _stage(process: Process, rank: int, calls: Calls) -> _Stage | None:
    times = timings_of(calls)
    loose = np.flatnonzero(~times.synchronises)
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
    return _Stage(rank, partners, len(rows), lasted, busy, call)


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


def _finding(job: Job, slow: list[_Stage], linked: list[_Stage], usual: Column) -> Finding:
    worst = max(slow, key=lambda stage: _lost_ns(stage, usual))
    rank, process, call = worst.rank, job.ranks[worst.rank].process, worst.after_most_work
    culprits = tuple(sorted(stage.rank for stage in slow))
    others = [stage.rank for stage in linked if stage.rank not in culprits]
    lost, span = _lost_ns(worst, usual), int(worst.lasted_ns.sum())
    own, typical = (np.average(share, weights=worst.lasted_ns) for share in (worst.busy, usual))
    shares = N_("Rank {rank} is at work {own:.0%} of the time, and a typical peer {typical:.0%}.")
    evidence = [_(shares, rank=rank, own=own, typical=typical)]
    if origin := say.origin(process, call):
        evidence.append(
            _("Most of its work comes before {op}, from {place}", op=call.op, place=origin)
        )
    advice = _(
        "Look at what rank {rank} does before {place}. If it is a pipeline stage, move some of its "
        "work to the others.",
        rank=rank,
        place=say.site(process, call.site) or _("its {op}", op=call.op),
    )
    fields = {"slow": culprits, "loss": time_lost(lost, span)}
    summary = _n(
        "{Ranks} keeps waiting for {slow}: {loss}.",
        "{Ranks} keep waiting for {slow}: {loss}.",
        others,
        **fields,
    )
    return Finding(
        Kind.STRAGGLER, "likely", summary, culprits, evidence=evidence, next_steps=[advice]
    )
