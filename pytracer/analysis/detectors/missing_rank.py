"""Ranks that others wait for, through any number of groups, and that wait for nobody."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.describe import (
    describe_ending,
    describe_origin,
    describe_position,
    duration,
    first_line,
    sentence,
    verb,
    who,
)
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of, typical_wait
from pytracer.analysis.finding import Confidence, Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.patience import may_yet_pass, too_early
from pytracer.analysis.repeats import CallsAround, hidden_position
from pytracer.analysis.state import RankState
from pytracer.analysis.wait_graph import Blockage
from pytracer.ranges import name_ranks
from pytracer.trace.vocabulary import Flag

_MOST_RANKS_DESCRIBED = 2


def detect(job: Job) -> Iterator[Finding]:
    graph = job.wait_graph
    # A rank inside new_group waits for its peers too, though not in a collective.
    roots = [rank for rank in graph.roots if not job.ranks[rank].in_setup]
    if not any(blockage.is_long for blockage in graph.stalled):
        # Nobody has waited long: the others may be on their way, but not a rank that has left.
        roots = [rank for rank in roots if job.ranks[rank].has_left]
    if not roots:
        return
    certain = [rank for rank in roots if not all(b.any_source for b in graph.roots[rank])]
    certain = [rank for rank in certain if not _may_wait_for_unseen(job, job.ranks[rank])]
    if job.lost_from_sight and all(job.ranks[rank].has_left for rank in certain):
        # Those who wait may have made an extra call, which the missing evidence would show.
        waiters = {rank for root in certain for b in graph.roots[root] for rank in b.waiters}
        certain = certain if len(waiters) >= len({*certain, *job.lost_from_sight}) else []
    direct = list(dict.fromkeys(b for rank in certain or roots for b in graph.roots[rank]))
    first = max(direct, key=lambda blockage: (blockage.is_long, len(blockage.waiters)))
    chain = graph.behind([first, *direct])
    named = certain or roots
    states = [job.ranks[rank] for rank in named]
    finding = Finding(
        Kind.MISSING_RANK,
        _confidence(first, states) if certain else "possible",
        _summary(job, first, states),
        culprits=tuple(certain),
        suspects=() if certain else tuple(roots),
        group=first.group.ref,
        seq=first.seq or None,
        evidence=(
            *(line for state in states[:_MOST_RANKS_DESCRIBED] for line in whereabouts(job, state)),
            *describe_chain(job, chain),
            *_skip_or_extra(job, first, states),
        ),
        next_steps=tuple(_advice(job, first, states)),
        waits=edges_of(job, chain),
    )
    stood_ns = max(wait.waited_ns for wait in first.waits)
    if all(map(_may_await_kernel, states)) and may_yet_pass(job, stood_ns):
        behind = (
            f"{verb(named, 'is', 'are')} {duration(stood_ns)} late for {position_of(job, first)}"
        )
        finding = too_early(finding, behind)
    yield finding


def _may_wait_for_unseen(job: Job, state: RankState) -> bool:
    """Its last call may not have ended, and nothing shows whether its peers there came."""
    if not (job.lost_from_sight and state.completion_unknown) or state.has_left:
        return False
    call = job.last_call(state.process)
    group = call and job.group_of(state.rank, call)
    if not (call and group):
        return False
    if call.op.is_point_to_point:
        return group.rank_at(call.peer) in (None, *job.lost_from_sight)
    is_awaited_there = any(b.group is group for b in job.wait_graph.roots[state.rank])
    return not is_awaited_there and not job.lost_from_sight.isdisjoint(group.ranks)


def _may_await_kernel(state: RankState) -> bool:
    """Only a snapshot tells a host that waits for a long kernel from one that has stalled."""
    traced = state.process.header.origin == "trace"
    return traced and state.on_accelerator and not (state.has_left or state.snapshot)


def _confidence(blockage: Blockage, states: list[RankState]) -> Confidence:
    if all(state.has_left for state in states):
        return "proven"
    traced = all(state.process.header.origin == "trace" for state in states)
    return "proven" if blockage.timed_out and traced else "likely"


def _summary(job: Job, blockage: Blockage, states: list[RankState]) -> str:
    ranks, position = [state.rank for state in states], position_of(job, blockage)
    waiting = verb(blockage.waiters, "waits", "wait")
    if blockage.is_message:
        missed = f"never answered rank {blockage.waiters[0]}'s {position}"
    elif blockage.is_teardown:
        missed = f"never reached {position}, in which {waiting}"
    else:
        missed = f"never issued {position}, in which {waiting}"
    if set(ranks) <= set(blockage.late):
        missed = f"reached {position} only after {name_ranks(blockage.waiters)} had timed out"
    left = "left cleanly" if all(state.has_left for state in states) else ""
    if left and not all(state.left_cleanly for state in states):
        left = "went on to destroy_process_group"
    if left and not blockage.is_message and len(blockage.waiters) < len(ranks):
        lone = name_ranks(blockage.waiters)
        return f"Only {lone} issued {position}; {name_ranks(ranks)} {left} without it."
    return sentence(f"{name_ranks(ranks)} {left and f'{left} and '}{missed}.")


def whereabouts(job: Job, state: RankState) -> Iterator[str]:
    """What a rank that is not waiting last did, and what became of it."""
    process, ending = state.process, state.process.ending
    subject = sentence(who(process))
    for event in process.named("position")[-1:]:
        if quote := event.data.get("quote"):
            yield f"{subject}: {quote}"
    call = job.last_call(process)
    group = call and job.group_of(state.rank, call)
    if call and group:
        quiet = state.idle_ns and not state.has_left and not state.waits
        since = f", then made no call for {duration(state.idle_ns)}" if quiet else ""
        yield f"{subject} last issued {describe_position(group, call)}{since}."
        if origin := describe_origin(process, call):
            yield f"  at {origin}"
    elif process.header.origin == "trace":
        yield f"{subject} made no collective call."
    if ending:
        yield f"It {describe_ending(ending)}{'' if ending.clean else ' later'}."
    if state.left_cleanly and not (ending and ending.clean):
        yield "It had reached the end of its program, or destroy_process_group."
    elif state.is_destroying:
        yield "It entered destroy_process_group, which did not return."
    if ending and ending.clean and (raised := process.last("exception")):
        yield f"On its way out it was handling {first_line(str(raised.data.get('text', '')))}"


def _skip_or_extra(job: Job, blockage: Blockage, states: list[RankState]) -> Iterator[str]:
    if blockage.is_message or not all(state.has_left for state in states):
        return
    if len(blockage.waiters) < len(blockage.absent):
        yield f"It may be an extra call, and then the fault is on {name_ranks(blockage.waiters)}."
    else:
        yield sentence(f"{name_ranks(blockage.absent)} skipped a call, or left a loop early.")
    members = blockage.group.members
    if absent := [rank for rank in blockage.absent if rank in members]:
        ranks = blockage.waiters[0], absent[0]
        having, lacking = (CallsAround(job, members[rank], blockage.seq) for rank in ranks)
        yield from hidden_position(having, lacking, whole_rounds=True)


def _advice(job: Job, blockage: Blockage, states: list[RankState]) -> Iterator[str]:
    ranks = name_ranks(state.rank for state in states)
    if not all(state.has_left for state in states):
        yield f"While it hangs, run pytracer snapshot on the host of {ranks} to see the stacks."
        yield "If it is only slow (loading, saving, compiling), raise the group's timeout."
        if any(map(_may_await_kernel, states)):
            yield "A stack that ends in a copy or .item() means that a kernel is stuck there."
    elif job.call_of(typical_wait(blockage)).has(Flag.IN_BACKWARD):
        yield f"The data ran out early on {ranks}. Even out the batches, or use DDP's join()."
    else:
        yield "Make every rank issue this call: look for a branch or a loop count that differs."
