"""Ranks that the others keep waiting for. The job is slow, not stuck."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from pytracer.analysis.describe import (
    describe_group,
    describe_origin,
    duration,
    sentence,
    short_site,
)
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.lateness import Lateness, late_members
from pytracer.analysis.pace import GroupPace, is_meeting, timings_of
from pytracer.analysis.state import GroupState, Member
from pytracer.ranges import name_ranks
from pytracer.trace.calls import Call, Column

_MOST_FINDINGS = 4
_POSITIONS_TRACED = 32


def detect(job: Job) -> Iterator[Finding]:
    # A rank can hold up several groups at once. The time is lost once, so its worst group speaks.
    worst: dict[int, tuple[GroupState, Lateness]] = {}
    for group, pace in job.pace.groups.items():
        for late in late_members(pace):
            if late.rank not in worst or late.lost_ns > worst[late.rank][1].lost_ns:
                worst[late.rank] = group, late
    by_group: dict[GroupState, list[Lateness]] = defaultdict(list)
    for group, late in sorted(worst.values(), key=lambda found: -found[1].lost_ns):
        by_group[group].append(late)
    groups = list(by_group)
    rest = [late.rank for group in groups[_MOST_FINDINGS:] for late in by_group[group]]
    for group in groups[:_MOST_FINDINGS]:
        also = rest if group is groups[:_MOST_FINDINGS][-1] else []
        yield _finding(job, group, by_group[group], also)


def _finding(job: Job, group: GroupState, lates: list[Lateness], elsewhere: list[int]) -> Finding:
    pace, late = job.pace.groups[group], lates[0]
    ranks = sorted(own.rank for own in lates)
    member = group.members[late.rank]
    call = _call_that_comes_late(job, group, pace, late)
    lost = int(np.max([own.by_position for own in lates], axis=0) @ pace.weights)
    evidence = [_how_often(pace, late)]
    if origin := describe_origin(member.process, call):
        evidence.append(f"Rank {late.rank} arrives late at {call.op}, from {origin}")
    hosts = {job.ranks[rank].process.header.host for rank in ranks}
    if job.spans_hosts and len(hosts) == 1:
        evidence.append(f"{'It runs' if len(ranks) == 1 else 'All of them run'} on {hosts.pop()}.")
    evidence.append(_once_all_have_come(pace, late))
    if elsewhere:
        evidence.append(sentence(f"other groups keep waiting for {name_ranks(elsewhere)}."))
    site = short_site(member.process, call.site) or f"its {call.op}"
    return Finding(
        Kind.STRAGGLER,
        "likely",
        sentence(
            f"{describe_group(group)} keeps waiting for {name_ranks(ranks)}: about "
            f"{duration(lost)} lost in {duration(pace.span_ns)} "
            f"({min(lost / max(pace.span_ns, 1), 1):.0%})."
        ),
        culprits=tuple(sorted([*ranks, *elsewhere])),
        group=group.ref,
        evidence=tuple(evidence),
        next_steps=(
            f"Compare what rank {late.rank} does before {site} with rank {late.on_time}: its "
            "data, any extra work, its CPU cores and its device.",
        ),
    )


def _once_all_have_come(pace: GroupPace, late: Lateness) -> str:
    """Tells a slow rank from a slow network."""
    own = pace.samples[late.rank]
    usual_ns = np.median((own.ended_ns - own.began_ns)[late.often])
    return f"Once it has come, the collective takes about {_briefly(int(usual_ns))}."


def _briefly(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.1f} ms" if nanoseconds < 1e7 else duration(nanoseconds)


def _how_often(pace: GroupPace, late: Lateness) -> str:
    sampled = len(pace.positions)
    among = f"{sampled:,} collectives"
    if sampled < pace.meetings:
        among += f", sampled from {pace.meetings:,}"
    usual = _briefly(late.usual_ns)
    return f"Rank {late.rank} was about {usual} late at {len(late.often):,} of {among}."


def _call_that_comes_late(job: Job, group: GroupState, pace: GroupPace, late: Lateness) -> Call:
    """The call before which it does its extra work. That can be a broadcast or a message ahead
    of the collective at which the others wait."""
    often = late.often[np.argsort(-late.by_position[late.often])][:_POSITIONS_TRACED]
    positions = pace.positions[often]
    calls = job.calls_of(group.members[late.rank].process)
    own = _work_before(job, group.members[late.rank], positions)
    usual = _work_before(job, group.members[late.on_time], positions)
    rows = [
        int(rows[np.argmax(work - others if len(others) == len(work) else work)])
        for (rows, work), (_, others) in zip(own, usual, strict=True)
    ]
    site, _ = Counter(calls["site"][rows].tolist()).most_common(1)[0]
    return calls.row(next(row for row in rows if calls["site"][row] == site))


def _work_before(job: Job, member: Member, positions: Column) -> list[tuple[Column, Column]]:
    """For each position, the calls since the previous meeting and the work ahead of each."""
    calls = job.calls_of(member.process)
    times = timings_of(calls)
    own = np.flatnonzero((is_meeting(calls) & (calls["group"] == member.group_id))[times.rows])
    work = np.diff(times.worked_ns, prepend=0)
    found = np.searchsorted(calls["seq"][times.rows[own]], positions).clip(max=len(own) - 1)
    stretches = (slice(own[at - 1] + 1 if at else 0, own[at] + 1) for at in found)
    return [(times.rows[stretch], work[stretch]) for stretch in stretches]
