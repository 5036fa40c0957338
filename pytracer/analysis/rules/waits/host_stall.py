"""A rank that holds the others up from host code, followed down to its workers and locks."""

from dataclasses import replace
from itertools import islice

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, WaitEdge, inconclusive
from pytracer.analysis.model import Job
from pytracer.analysis.model.processes.stall_causes import Stall
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, _n, duration, sentences

_MOST_RANKS_DESCRIBED = 2


@rule("waits.host_stall")
def host_stall(job: Job) -> Findings:
    ways = _awaited_in_calls, _awaited_in_stacks, _awaited_through_lock, _stuck_for_good, _unawaited
    if job.stacks.snapshots:
        yield from islice(filter(None, (way(job) for way in ways)), 1)


def _awaited_in_calls(job: Job) -> Finding | None:
    graph = job.wait_graph
    absent = [
        rank
        for rank, blocked_calls in graph.roots.items()
        if not all(blocked.any_source for blocked in blocked_calls)
        and _is_in_host_code(job, rank)
        and not _left_of_its_own_accord(job, rank)
    ]
    interrupted = any(job.tree.ranks[rank].was_interrupted for rank in absent)
    if not absent or not (interrupted or any(blocked.is_long for blocked in graph.stalled)):
        return None
    chain, roots = graph.awaiting(absent), _causes_first(job, absent)
    first, state, stall = chain[0], job.ranks[roots[0]], say.stall(job.stacks.cause(roots[0]))
    evidence = _evidence(job, roots)
    if victims := sorted({*absent} - {*roots}):
        evidence.append(_("{Wait}.", wait=_wait_for_lock(job, victims)))
    call = first.waits[0].call
    names_peer = first.is_message and first.group.group.is_default and not call.tag
    names_peer &= [first.group.rank_at(call.peer)] == roots
    here, elsewhere = first.split(roots)
    clause = say.stall(job.stacks.cause(here[0])).clause
    summary = _summary(first.waiters, say.blocked_in(job, first), here, clause, names_peer)
    finding = Finding(
        Kind.HOST_STALL,
        "proven" if job.stacks.cause(roots[0]).is_certain else "likely",
        sentences(summary, say.awaited_elsewhere(elsewhere)),
        roots,
        evidence=[*evidence, *say.chain(job, chain)],
        next_steps=[stall.advice],
        waits=say.edges(job, chain),
    ).at(first)
    if not (state.on_accelerator and state.snapshot and state.snapshot.may_await_device):
        return finding
    if job.may_yet_pass(state.idle_ns):
        return say.too_early(
            job, finding, _("Rank {rank} {clause}.", rank=state.rank, clause=stall.clause)
        )
    doubt = _("Its native stack is unknown. If that line waits for the device, a kernel is stuck.")
    return replace(finding, evidence=[*finding.evidence, "" if state.snapshot.native else doubt])


def _left_of_its_own_accord(job: Job, rank: int) -> bool:
    """Many ranks catch the signal that ends a hung job, and then leave cleanly."""
    state, seen_ns = job.ranks[rank], job.stacks.snapshots[rank].time_ns
    if state.is_destroying and state.phase and seen_ns > state.phase.time_ns:
        return True
    return state.has_left and not job.tree.ranks[rank].was_interrupted


def _is_in_host_code(job: Job, rank: int) -> bool:
    snapshot = job.stacks.snapshots.get(rank)
    if snapshot is None or job.stacks.setup_step(rank):
        return False
    return bool(snapshot.stack) or snapshot.state == "stopped"


def _awaited_in_stacks(job: Job) -> Finding | None:
    """Without a trace, nothing says which group a rank waits in, or for whom."""
    stacks, held = job.stacks, job.stacks.held
    absent = [rank for rank in stacks.in_host_code if _is_in_host_code(job, rank)]
    if not held or not absent:
        return None
    absent = _causes_first(job, absent)
    # A rank that waits for its device, or for an async call, stands on a line of host code too.
    certain = [rank for rank in absent if stacks.cause(rank).is_certain]
    clear = [
        r for r in absent if stacks.cause(r).kind is not Stall.DRIVER and stacks.snapshots[r].stack
    ]
    few = len(absent) == 1 or len(absent) < len(held)
    culprits = certain or (clear if few and (not job.unseen_ranks or len(held) >= 3) else [])
    named, op = culprits or absent, say.collective(stacks.in_collectives[held[0]])
    stall = say.stall(stacks.cause(named[0]))
    return Finding(
        Kind.HOST_STALL,
        "likely" if culprits else "possible",
        _summary(held, op, named, stall.clause),
        *accuse(named, culprits),
        table=say.stack_table(job),
        evidence=_evidence(job, named),
        next_steps=[stall.advice],
        waits=[WaitEdge(held, named, op)],
    )


def _awaited_through_lock(job: Job) -> Finding | None:
    """A holder that is at work, as one that compiles for all the others, is no fault."""
    stacks = job.stacks
    holders = {r: held for r in stacks.snapshots if (held := stacks.lock_holder(r)) is not None}
    stuck = (r for r in holders.values() if r in stacks.in_host_code and r not in holders)
    if (culprit := next((r for r in stuck if not stacks.cause(r).is_moving), None)) is None:
        return None
    waiters = [rank for rank, holder in holders.items() if holder == culprit]
    stall = say.stall(stacks.cause(culprit))
    return Finding(
        Kind.HOST_STALL,
        "proven" if stacks.cause(culprit).is_certain else "likely",
        _("{Wait}, which {clause}.", wait=_wait_for_lock(job, waiters), clause=stall.clause),
        [culprit],
        table=say.stack_table(job),
        evidence=stall.evidence,
        next_steps=[stall.advice],
        waits=[WaitEdge(waiters, [culprit], _("a file lock"))],
    )


def _wait_for_lock(job: Job, ranks: list[int]) -> str:
    lock, holder = job.stacks.snapshots[ranks[0]].lock, job.stacks.lock_holder(ranks[0])
    return _n(
        "{ranks} waits for {lock}, held by rank {holder}",
        "{ranks} wait for {lock}, held by rank {holder}",
        ranks,
        lock=lock and say.lock(lock),
        holder=holder,
    )


def _stuck_for_good(job: Job) -> Finding | None:
    """Also when nobody is seen to wait for it, as when all ranks wait for one stale lock."""
    cause, stalled = job.stacks.cause, job.wait_graph.stalled
    if not (stuck := _causes_first(job, [r for r in job.stacks.snapshots if cause(r).is_certain])):
        return None
    alike = [rank for rank in stuck if cause(rank).likeness == cause(stuck[0]).likeness]
    stall = say.stall(cause(stuck[0]))
    return Finding(
        Kind.HOST_STALL,
        "likely",
        _n("{Ranks} {clause}.", "Each of {ranks} {clause}.", alike, clause=stall.clause),
        stuck,
        evidence=[*_evidence(job, stuck), *say.chain(job, stalled)],
        next_steps=[stall.advice],
    ).at(stalled[0] if stalled else None)


def _unawaited(job: Job) -> Finding | None:
    """No rank is shown at fault, but where they all are is worth more than "cannot tell"."""
    stacks = job.stacks
    if job.wait_graph.stalled or len(stacks.snapshots) < len(job.tree.ranks):
        return None
    if any(state.unreached for state in job.ranks.values()):
        return None
    if not stacks.in_host_code:
        if not all(map(stacks.is_all_there_is, stacks.snapshots)):
            return None
        moving = _("All the ranks seen are in calls, and may be moving.")
        where = _("All the ranks seen stand in calls.") if stacks.held else moving
        summary = sentences(where, _("Stacks do not show whether the calls agree."))
        return inconclusive(summary, say.trace_next_time(job), table=say.stack_table(job))
    rank = _causes_first(job, stacks.in_host_code)[0]
    stall, quiet = say.stall(stacks.cause(rank)), duration(stacks.snapshots[rank].quiet_ns)
    summary = sentences(
        ""
        if stacks.is_all_there_is(rank)
        else _("No rank waits in a call after {time}.", time=quiet),
        _("Rank {rank} {clause}.", rank=rank, clause=stall.clause),
    )
    return inconclusive(summary, stall.advice, table=say.stack_table(job), evidence=stall.evidence)


def _causes_first(job: Job, ranks: list[int]) -> list[int]:
    """A rank that waits for a lock that another of them holds is that one's victim."""
    among = set(ranks)
    causes = [rank for rank in ranks if job.stacks.lock_holder(rank) not in among] or ranks
    return sorted(causes, key=lambda rank: not job.stacks.cause(rank).is_certain)


def _summary(
    waiters: list[int], call: str, roots: list[int], clause: str, call_names_root: bool = False
) -> str:
    wait = _n("{ranks} waits in {call}", "{ranks} wait in {call}", waiters, call=call)
    if call_names_root:
        return _("{Wait}, which {clause}.", wait=wait, clause=clause)
    if len(roots) == 1:
        return _("{Wait} for {ranks}, which {clause}.", wait=wait, ranks=roots, clause=clause)
    return _(
        "{Wait} for {ranks}. Rank {rank} {clause}.",
        wait=wait,
        ranks=roots,
        rank=roots[0],
        clause=clause,
    )


def _evidence(job: Job, ranks: list[int]) -> list[str]:
    distinct = {job.stacks.cause(rank).likeness: rank for rank in reversed(ranks)}
    firsts = set(distinct.values())
    described = [rank for rank in ranks if rank in firsts][:_MOST_RANKS_DESCRIBED]
    return [line for rank in described for line in say.stall(job.stacks.cause(rank)).evidence]
