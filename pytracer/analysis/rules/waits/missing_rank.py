"""Ranks that others wait for, through any number of groups, and that wait for nobody."""

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import BlockedCall, Job, RankState
from pytracer.analysis.model.calls.communicators import unfinished_set_ups
from pytracer.analysis.model.paths.divergence import find_divergence
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.analysis.wording.repeated_calls import CallsAround, hidden_position
from pytracer.common.message import _, _n, duration, sentences
from pytracer.trace.vocabulary import Flag

_MOST_RANKS_DESCRIBED = 2


@rule("waits.missing_rank")
def missing_rank(job: Job) -> Findings:
    graph = job.wait_graph
    # A rank inside new_group waits for its peers too, though not in a collective.
    roots = [rank for rank in graph.roots if not job.ranks[rank].in_setup]
    if not any(blocked.is_long for blocked in graph.stalled):
        # Nobody has waited long: the others may be on their way, but not a rank that has left.
        roots = [rank for rank in roots if job.ranks[rank].has_left]
    if not roots:
        return
    certain = [rank for rank in roots if not all(b.any_source for b in graph.roots[rank])]
    certain = [rank for rank in certain if not _may_wait_for_unseen(job, job.ranks[rank])]
    certain = [rank for rank in certain if not _may_be_in_last_call(job, job.ranks[rank])]
    if job.lost_from_sight and all(job.ranks[rank].has_left for rank in certain):
        # Those who wait may have made an extra call, which the missing evidence would show.
        waiters = {rank for root in certain for b in graph.roots[root] for rank in b.waiters}
        certain = certain if len(waiters) >= len({*certain, *job.lost_from_sight}) else []
    named = certain or roots
    chain, states = graph.awaiting(named), [job.ranks[rank] for rank in named]
    first = chain[0]
    blamed = named
    if _may_turn_out_extra(job, first):
        certain, blamed = [], [*{*named, *first.waiters}]
    evidence = [line for s in states[:_MOST_RANKS_DESCRIBED] for line in say.whereabouts(job, s)]
    have_left = all(state.has_left for state in states)
    is_proven = have_left or (first.timed_out and all(s.process.sees.life for s in states))
    here, elsewhere = first.split(named)
    summary = _summary(job, first, [job.ranks[rank] for rank in here])
    finding = Finding(
        Kind.MISSING_RANK,
        "possible" if not certain else "proven" if is_proven else "likely",
        sentences(summary, say.awaited_elsewhere(elsewhere)),
        *accuse(blamed, certain),
        evidence=[*evidence, *say.chain(job, chain)],
        next_steps=list(_advice(job, first, states)),
        waits=say.edges(job, chain),
    ).at(first)
    if have_left and not first.is_message:
        pair = [here[0], first.waiters[0]][:: 1 if len(here) <= len(first.waiters) else -1]
        found = find_divergence(job, pair, [first.group], first.seq)
        guesses = () if found and found.explains else _skip_or_extra(job, first)
        finding = say.with_cause(replace(finding, evidence=[*finding.evidence, *guesses]), found)
    stood_ns = max(wait.waited_ns for wait in first.waits)
    may_be_slow = all(map(_may_await_kernel, states)) or (not is_proven and _connects(job, first))
    if may_be_slow and job.may_yet_pass(stood_ns):
        fields = {"time": duration(stood_ns), "call": say.blocked_in(job, first)}
        late = _n(
            "{Ranks} is {time} late for {call}.",
            "{Ranks} are {time} late for {call}.",
            named,
            **fields,
        )
        finding = say.too_early(job, finding, late)
    yield finding


def _may_wait_for_unseen(job: Job, state: RankState) -> bool:
    """Its last call may not have ended, and nothing shows whether its peers there came."""
    unknown = job.lost_from_sight and state.completion_unknown and not state.has_left
    if not (last := unknown and job.last_call(state)):
        return False
    group, call = last
    if call.op.is_point_to_point:
        return group.rank_at(call.peer) in (None, *job.lost_from_sight)
    is_awaited_there = any(b.group is group for b in job.wait_graph.roots[state.rank])
    return not is_awaited_there and not job.lost_from_sight.isdisjoint(group.ranks)


def _may_be_in_last_call(job: Job, state: RankState) -> bool:
    """A peer is not past that call, and a dump can show one that timed out as finished."""
    if not (last := state.process.sees.calls_at_one_moment and job.last_call(state)):
        return False
    group, call = last
    is_stalled = job.wait_graph.first_stalled.get(group, call.seq + 1) <= call.seq
    is_unissued = (group.issued_by_all or 0) < call.seq
    return not call.op.is_point_to_point and (is_stalled or is_unissued)


def _may_turn_out_extra(job: Job, blocked: BlockedCall) -> bool:
    """A few made a call that others left without, and nothing shows yet that the few need it."""
    if blocked.is_message or len(blocked.waiters) >= len(blocked.absent):
        return False

    def may_go_on(state: RankState) -> bool:
        is_running = state.process.sees.life and not (state.failure or state.process.ending)
        return state.is_destroying or (is_running and not blocked.is_long)

    absent = (job.ranks[rank] for rank in blocked.absent if rank in job.ranks)
    waiters = (job.ranks[rank] for rank in blocked.waiters)
    return any(state.has_left for state in absent) and all(map(may_go_on, waiters))


def _connects(job: Job, blocked: BlockedCall) -> bool:
    """It is the group's first call, which healthy ranks reach seconds apart."""
    states = (job.ranks[rank] for rank in blocked.waiters)
    return any(state.process.sees.life and unfinished_set_ups(state) for state in states)


def _may_await_kernel(state: RankState) -> bool:
    """Only a snapshot tells a host that waits for a long kernel from one that has stalled."""
    return (
        state.process.sees.life and state.on_accelerator and not (state.has_left or state.snapshot)
    )


def _summary(job: Job, blocked: BlockedCall, states: list[RankState]) -> str:
    ranks, waiters = [state.rank for state in states], blocked.waiters
    call = say.blocked_in(job, blocked)
    if set(ranks) <= set(blocked.late):
        missed = _("reached {call} only after {ranks} had timed out", call=call, ranks=waiters)
    elif blocked.is_message:
        missed = _("never answered rank {rank}'s {call}", rank=waiters[0], call=call)
    elif blocked.is_teardown:
        missed = _n(
            "never reached {call}, in which {ranks} waits",
            "never reached {call}, in which {ranks} wait",
            waiters,
            call=call,
        )
    else:
        missed = _n(
            "never issued {call}, in which {ranks} waits",
            "never issued {call}, in which {ranks} wait",
            waiters,
            call=call,
        )
    if not all(state.has_left for state in states):
        return _("{Ranks} {missed}.", ranks=ranks, missed=missed)
    cleanly = all(state.left_cleanly for state in states)
    left = _("left cleanly") if cleanly else _("went on to destroy_process_group")
    if not blocked.is_message and len(waiters) < len(ranks):
        fields = {"waiters": waiters, "call": call, "ranks": ranks, "left": left}
        return _("Only {waiters} issued {call}; {ranks} {left} without it.", **fields)
    return _("{Ranks} {left} and {missed}.", ranks=ranks, left=left, missed=missed)


def _skip_or_extra(job: Job, blocked: BlockedCall) -> Iterator[str]:
    if len(blocked.waiters) < len(blocked.absent):
        yield _("It may be an extra call, and then the fault is on {ranks}.", ranks=blocked.waiters)
    else:
        yield _("{Ranks} skipped a call, or left a loop early.", ranks=blocked.absent)
    members = blocked.group.members
    if absent := [rank for rank in blocked.absent if rank in members]:
        ranks = blocked.waiters[0], absent[0]
        having, lacking = (CallsAround(job, members[rank], blocked.seq) for rank in ranks)
        yield hidden_position(having, lacking, whole_rounds=True)


def _advice(job: Job, blocked: BlockedCall, states: list[RankState]) -> Iterator[str]:
    ranks = [state.rank for state in states]
    if not all(state.has_left for state in states):
        yield _(
            "While it hangs, run pytracer snapshot on the host of {ranks} to see the stacks.",
            ranks=ranks,
        )
        yield _("If it is only slow (loading, saving, compiling), raise the group's timeout.")
        if any(map(_may_await_kernel, states)):
            yield _("A stack that ends in a copy or .item() means that a kernel is stuck there.")
    elif job.call_of(blocked.typical_wait).has(Flag.IN_BACKWARD):
        yield _(
            "The data ran out early on {ranks}. Even out the batches, or use DDP's join().",
            ranks=ranks,
        )
    else:
        yield _("Make every rank issue this call: look for a branch or a loop count that differs.")
