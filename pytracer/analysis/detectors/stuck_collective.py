"""A call that every member entered alike, and that does not finish."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.describe import describe_data, describe_group, duration, first_line, sentence
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.matching import differences
from pytracer.analysis.patience import may_yet_pass, too_early
from pytracer.analysis.state import SECOND
from pytracer.analysis.statements import statements_of
from pytracer.analysis.wait_graph import Blockage
from pytracer.ranges import name_ranks
from pytracer.trace.vocabulary import Flag


def detect(job: Job) -> Iterator[Finding]:
    graph = job.wait_graph
    stuck = [b for b in graph.stalled if b.is_long and b.fully_seen and not b.awaited]
    if stuck and statements_of(job).only_logs:  # a log does not show what the others called there
        stuck = [b for b in stuck if b.is_message or len(b.waiters) == b.group.size]
    # Messages that are launched together end together, so one late peer holds them all.
    if graph.roots or graph.absent_in_driver or any(s.unreached for s in job.ranks.values()):
        stuck = [b for b in stuck if not (b.is_message and b.waits[0].on_device)]
    stuck = [b for b in stuck if not _is_out_of_date(job, b)]
    if not stuck:
        return
    first = min(stuck, key=lambda blockage: min(wait.call.issued_ns for wait in blockage.waits))
    chain = graph.behind([first])
    if clash := _clash(first):
        yield Finding(Kind.CONSEQUENCE, "proven", clash, group=first.group.ref, seq=first.seq)
        return
    everyone = first.is_message or len(first.waiters) == first.group.size
    outcome = "none finished it" if everyone else f"{name_ranks(first.waiters)} did not finish it"
    entered = "both sides" if first.is_message else f"all {first.group.size} ranks"
    on_devices = everyone and all(wait.call.device_began_ns > 0 for wait in first.waits)
    if on_devices and not first.is_message:
        outcome = "it started on every device and finished on none"
    finding = Finding(
        Kind.STUCK_COLLECTIVE,
        "proven" if first.timed_out and everyone else "likely",
        sentence(f"{entered} entered {position_of(job, first)} alike, and {outcome}."),
        group=first.group.ref,
        seq=first.seq or None,
        evidence=(*describe_chain(job, chain), *_device_progress(first), *_errors(job, first)),
        next_steps=tuple(_advice(job, first)),
        waits=edges_of(job, chain),
    )
    # These hold more than a collective: a graph has its kernels, and a teardown has much to free.
    does_more = first.is_teardown or first.waits[0].call.has(Flag.REPLAY)
    stood_ns = min(wait.waited_ns for wait in first.waits)
    if does_more and may_yet_pass(job, stood_ns):
        finding = too_early(finding, f"{position_of(job, first)} has taken {duration(stood_ns)}")
    yield finding


def _is_out_of_date(job: Job, blockage: Blockage) -> bool:
    """The others finished it, and wait for nothing. The waiters' traces only stop there."""
    issued_ns = max(member.issued_ns for member in blockage.group.members.values())
    stale = job.lost_from_sight | {
        state.rank
        for state in map(job.ranks.__getitem__, blockage.waiters)
        if state.process.ending is None and 0 < state.until_ns < issued_ns + SECOND
    }
    is_partial = blockage.is_message or len(blockage.waiters) < blockage.group.size
    return is_partial and all(stale.issuperset(b.waiters) for b in job.wait_graph.stalled)


def _advice(job: Job, blockage: Blockage) -> Iterator[str]:
    states = [job.ranks[rank] for rank in blockage.waiters]
    if blockage.is_teardown and any(state.flags_seen & Flag.CAPTURED for state in states):
        yield (
            "Free the graphs first (del graph, or graph.reset()): a communicator is destroyed only "
            "once every graph that captured its calls is gone."
        )
        return
    if blockage.waits[0].call.has(Flag.REPLAY):
        yield "A kernel in the graph may be stuck too. Run without graphs to see which call it is."
    yield "The calls agree, so look below them: a stopped process, a link, a firewall, a device."
    yield "While it hangs, run pytracer snapshot on each host. For NCCL, set NCCL_DEBUG=INFO."


def _clash(blockage: Blockage) -> str:
    """After an earlier mismatch, the ranks may well be stuck in different calls."""
    first = blockage.waits[0]
    other = next((wait for wait in blockage.waits if differences(first.call, wait.call)), None)
    if other is None:
        return ""
    calls = ((wait.rank, f"{wait.call.op} {describe_data(wait.call)}") for wait in (first, other))
    sides = " and ".join(f"rank {rank} is in {call.strip()}" for rank, call in calls)
    return f"The job hung at #{blockage.seq} of {describe_group(blockage.group)}, where {sides}."


def _device_progress(blockage: Blockage) -> Iterator[str]:
    if blockage.is_message or not any(wait.on_device for wait in blockage.waits):
        return
    members = blockage.group.members.values()
    if (queued := max(member.issued for member in members)) > blockage.seq:
        yield f"It is the oldest unfinished call. The hosts have queued up to #{queued}."
    waiters = set(blockage.waiters)
    if unknown := [m.rank for m in members if m.rank not in waiters and m.finished < blockage.seq]:
        yield f"Whether it finished on {name_ranks(unknown)} is not on record."


def _errors(job: Job, blockage: Blockage) -> Iterator[str]:
    for wait in [wait for wait in blockage.waits if wait.failure][:1]:
        process = job.ranks[wait.rank].process
        if process.header.origin == "trace" and (text := process.error_text(wait.call.call)):
            yield f"Rank {wait.rank} got: {first_line(text)}"
