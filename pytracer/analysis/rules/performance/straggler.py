"""Ranks that the others keep waiting for. The job is slow, not stuck."""

from collections import Counter, defaultdict

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import GroupState, Job, Member
from pytracer.analysis.model.timing.lateness import Lateness, late_members
from pytracer.analysis.model.timing.samples import GroupSamples
from pytracer.analysis.model.timing.timings import timings_of
from pytracer.analysis.rules.blame import Blame
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, _n, duration
from pytracer.trace.calls import Call, Calls, Column

_MOST_FINDINGS = 4
_POSITIONS_TRACED = 32


@rule("performance.straggler")
def straggler(job: Job) -> Findings:
    # A rank can hold up several groups at once. The time is lost once, so its worst group speaks.
    worst: dict[int, tuple[GroupState, Lateness]] = {}
    for group, samples in job.lateness_samples.groups.items():
        for late in late_members(samples):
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
    samples, late = job.lateness_samples.groups[group], lates[0]
    ranks = sorted(own.rank for own in lates)
    member = group.members[late.rank]
    call = _call_that_comes_late(job, group, samples, late)
    lost = int(np.max([own.by_position for own in lates], axis=0) @ samples.weights)
    evidence = [_how_often(samples, late)]
    if origin := say.origin(member.process, call):
        evidence.append(
            _(
                "Rank {rank} arrives late at {op}, from {place}",
                rank=late.rank,
                op=call.op,
                place=origin,
            )
        )
    hosts = {job.ranks[rank].process.header.host for rank in ranks}
    if job.spans_hosts and len(hosts) == 1:
        evidence.append(
            _n("It runs on {host}.", "All of them run on {host}.", len(ranks), host=hosts.pop())
        )
    own = samples.of(late.rank)  # this tells a slow rank from a slow network
    usual = _briefly(int(np.median((own["ended_ns"] - own["began_ns"])[late.often])))
    evidence.append(_("Once it has come, the collective takes about {time}.", time=usual))
    if elsewhere:
        evidence.append(_("Other groups keep waiting for {ranks}.", ranks=elsewhere))
    advice = _(
        "Compare what rank {rank} does before {place} with rank {other}: its data, any extra work, "
        "its CPU cores and its device.",
        rank=late.rank,
        place=say.site(member.process, call.site) or _("its {op}", op=call.op),
        other=late.on_time,
    )
    loss = time_lost(lost, samples.span_ns)
    summary = _(
        "{Group} keeps waiting for {ranks}: {loss}.", group=say.group(group), ranks=ranks, loss=loss
    )
    blame = Blame(culprits=[*ranks, *elsewhere])
    return Finding(Kind.STRAGGLER, "likely", summary, *blame, group.ref, None, evidence, [advice])


def time_lost(lost_ns: int, span_ns: int) -> str:
    fields = {"lost": duration(lost_ns), "time": duration(span_ns)}
    return _(
        "about {lost} lost in {time} ({share:.0%})",
        share=min(lost_ns / max(span_ns, 1), 1),
        **fields,
    )


def _briefly(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e6:.1f} ms" if nanoseconds < 1e7 else duration(nanoseconds)


def _how_often(samples: GroupSamples, late: Lateness) -> str:
    return _(
        "Rank {rank} was about {time} late at {count:,} of {sampled:,} collectives{source}.",
        rank=late.rank,
        time=_briefly(late.usual_ns),
        count=len(late.often),
        sampled=len(samples.positions),
        source=_(", sampled from {count:,}", count=samples.count)
        if len(samples.positions) < samples.count
        else "",
    )


def _call_that_comes_late(
    job: Job, group: GroupState, samples: GroupSamples, late: Lateness
) -> Call:
    """The call before which it does its extra work. That can be a broadcast or a message ahead
    of the collective at which the others wait."""
    often = late.often[np.argsort(-late.by_position[late.often])][:_POSITIONS_TRACED]
    positions = samples.positions[often]
    member, peer = group.members[late.rank], group.members[late.on_time]
    own = _work_before(calls := job.timed_calls_of(member.process), member, positions)
    usual = _work_before(job.timed_calls_of(peer.process), peer, positions)
    rows = [
        int(rows[np.argmax(work - others if len(others) == len(work) else work)])
        for (rows, work), (_, others) in zip(own, usual, strict=True)
    ]
    site, _ = Counter(calls["site"][rows].tolist()).most_common(1)[0]
    return calls.row(next(row for row in rows if calls["site"][row] == site))


def _work_before(calls: Calls, member: Member, positions: Column) -> list[tuple[Column, Column]]:
    """For each position, the calls since the last to synchronise, and the work ahead of each."""
    times = timings_of(calls)
    own = np.flatnonzero(times.synchronises & (calls["group"][times.rows] == member.group_id))
    work = np.diff(times.worked_ns, prepend=0)
    found = np.searchsorted(calls["seq"][times.rows[own]], positions).clip(max=len(own) - 1)
    stretches = (slice(own[at - 1] + 1 if at else 0, own[at] + 1) for at in found)
    return [(times.rows[stretch], work[stretch]) for stretch in stretches]
