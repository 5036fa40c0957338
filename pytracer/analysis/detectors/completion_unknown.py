"""Without device marks, a job whose hosts have all gone quiet may be idle or stuck."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.deaths import ended_by_watchdog, outside_kill
from pytracer.analysis.describe import describe_origin, describe_position, duration, sentence, verb
from pytracer.analysis.describe_waits import describe_chain, position_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.no_fault import advice_without_marks
from pytracer.analysis.state import RankState
from pytracer.analysis.stills import Stills
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    yield from _behind_the_others(job) if job.wait_graph.stalled else _all_quiet(job)


def _behind_the_others(job: Job) -> Iterator[Finding]:
    """A host that waits for its device falls behind the hosts that do not, whoever is at fault."""
    for blockage in job.wait_graph.stalled:
        if ranks := [
            r for r in blockage.unknown if r in job.ranks and job.ranks[r].may_await_earlier_call
        ]:
            stills, snapshot = Stills(job), job.ranks[ranks[0]].snapshot
            maybe = "" if snapshot and snapshot.awaits_device else ", it seems,"
            yield Finding(
                Kind.INCONCLUSIVE,
                "possible",
                sentence(
                    f"{verb(ranks, 'waits', 'wait')}{maybe} for the device, short of "
                    f"{position_of(job, blockage)}. Either a kernel is stuck there, or an earlier "
                    "collective is stuck everywhere."
                ),
                suspects=tuple(ranks),
                group=blockage.group.ref,
                seq=blockage.seq or None,
                evidence=tuple(describe_chain(job, [blockage])),
                table=stills.table(stills.snapshots),
                next_steps=(advice_without_marks(job.ranks[ranks[0]]),),
            )
            return
    roots = (job.ranks[rank] for rank in job.wait_graph.roots)
    if ranks := [state.rank for state in roots if _may_wait_unseen(state)]:
        summary = (
            f"Whether the last call of {name_ranks(ranks)} finished on the device is not on "
            "record. If it did not, the hang began there."
        )
        yield Finding(
            Kind.WARNING,
            "possible",
            summary,
            next_steps=(advice_without_marks(job.ranks[ranks[0]]),),
        )


def _may_wait_unseen(state: RankState) -> bool:
    shown_elsewhere = state.left_cleanly or state.process.last("snapshot") is not None
    crashed = state.process.ending is not None and not outside_kill(state.process.ending)
    traced = state.process.header.origin == "trace"
    unknown = traced and state.completion_unknown and state.on_accelerator
    return unknown and not (shown_elsewhere or crashed)


def _all_quiet(job: Job) -> Iterator[Finding]:
    traced = (state for state in job.ranks.values() if state.process.header.origin == "trace")
    present = [state for state in traced if not state.left_cleanly]
    if not all(state.is_long(state.idle_ns) for state in present):
        return
    unknown = [state for state in present if state.completion_unknown and state.on_accelerator]
    if not unknown:
        return
    first, ranks = unknown[0], [state.rank for state in unknown]
    call = job.last_call(first.process)
    group = call and job.group_of(first.rank, call)
    stills, evidence = Stills(job), []
    if call and group:
        evidence.append(f"Rank {first.rank} last queued {describe_position(group, call)}.")
        if origin := describe_origin(first.process, call):
            evidence.append(f"  at {origin}")
    if aborted := [state.rank for state in present if ended_by_watchdog(state)]:
        evidence.append(sentence(f"{name_ranks(aborted)} then aborted, as after a timeout."))
    if any(state.may_replay_unseen for state in unknown):
        evidence.append("Calls were captured in graphs, whose replays leave no record.")
    yield Finding(
        Kind.INCONCLUSIVE,
        "possible",
        f"The calls on record agree, and {verb(ranks, 'has', 'have')} made none for "
        f"{duration(min(state.idle_ns for state in unknown))}. Whether the last ones finished on "
        "the device is not on record.",
        evidence=tuple(evidence),
        table=stills.table(stills.snapshots),
        next_steps=(advice_without_marks(first),),
    )
