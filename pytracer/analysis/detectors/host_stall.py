"""A rank that holds the others up from host code, followed down to its workers and locks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis.describe import duration, sentence, verb
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of
from pytracer.analysis.finding import Finding, Kind, WaitEdge
from pytracer.analysis.job import Job
from pytracer.analysis.patience import may_yet_pass, too_early
from pytracer.analysis.stills import Stills
from pytracer.ranges import name_ranks

_MOST_RANKS_DESCRIBED = 2


def detect(job: Job) -> Iterator[Finding]:
    stills = Stills(job)
    if stills.snapshots and (
        finding := _awaited_in_trace(job, stills)
        or _awaited_in_stacks(stills)
        or _awaited_through_lock(stills)
        or _stuck_for_good(stills)
        or _nobody_awaited(job, stills)
    ):
        yield finding


def _awaited_in_trace(job: Job, stills: Stills) -> Finding | None:
    graph = job.wait_graph
    roots = [
        rank
        for rank, blockages in graph.roots.items()
        if not all(blockage.any_source for blockage in blockages)
        and _is_in_host_code(stills, rank)
        and not _left_of_its_own_accord(job, stills, rank)
    ]
    interrupted = any(stills.hosts.ranks[rank].was_interrupted for rank in roots)
    if not roots or not (interrupted or any(blockage.is_long for blockage in graph.stalled)):
        return None
    direct = list(dict.fromkeys(blockage for rank in roots for blockage in graph.roots[rank]))
    first = max(direct, key=lambda blockage: (blockage.is_long, len(blockage.waiters)))
    chain = graph.behind([first, *direct])
    absent, roots = roots, _causes_first(stills, roots)
    victims = [rank for rank in absent if rank not in roots]
    waiting = f"{verb(first.waiters, 'waits', 'wait')} in {position_of(job, first)}"
    finding = Finding(
        Kind.HOST_STALL,
        "proven" if stills.holdup(roots[0]).certain else "likely",
        _summary(stills, waiting, roots),
        culprits=tuple(sorted(roots)),
        group=first.group.ref,
        seq=first.seq or None,
        evidence=(
            *_evidence(stills, roots),
            *_locked_out(stills, victims),
            *describe_chain(job, chain),
        ),
        next_steps=_advice(stills, roots),
        waits=edges_of(job, chain),
    )
    state = job.ranks[roots[0]]
    if not (state.on_accelerator and state.snapshot and state.snapshot.may_await_device):
        return finding
    if may_yet_pass(job, state.idle_ns):
        return too_early(finding, f"rank {state.rank} {stills.holdup(state.rank).clause}")
    doubt = "Its native stack is unknown. If that line waits for the device, a kernel is stuck."
    return (
        finding if state.snapshot.native else replace(finding, evidence=(*finding.evidence, doubt))
    )


def _left_of_its_own_accord(job: Job, stills: Stills, rank: int) -> bool:
    """Many ranks catch the signal that ends a hung job, and then leave cleanly."""
    state = job.ranks[rank]
    if state.is_destroying and state.phase and stills.snapshots[rank].time_ns > state.phase.time_ns:
        return True
    return state.has_left and not stills.hosts.ranks[rank].was_interrupted


def _is_in_host_code(stills: Stills, rank: int) -> bool:
    snapshot = stills.snapshots.get(rank)
    if snapshot is None or stills.setup_step(rank):
        return False
    return bool(snapshot.stack) or snapshot.state == "stopped"


def _awaited_in_stacks(stills: Stills) -> Finding | None:
    """Without a trace, nothing says which group a rank waits in, or for whom."""
    absent = [rank for rank in stills.in_host_code if _is_in_host_code(stills, rank)]
    if not stills.held or not absent:
        return None
    absent = _causes_first(stills, absent)
    # A rank that waits for its device, or for an async call, stands on a line of host code too.
    certain = [rank for rank in absent if stills.holdup(rank).certain]
    clear = [r for r in absent if not stills.holdup(r).in_driver and stills.snapshots[r].stack]
    few = len(absent) == 1 or len(absent) < len(stills.held)
    unseen = stills.job.unseen_ranks
    culprits = certain or (clear if few and (not unseen or len(stills.held) >= 3) else [])
    op = stills.in_collectives[stills.held[0]]
    return Finding(
        Kind.HOST_STALL,
        "likely" if culprits else "possible",
        _summary(stills, f"{verb(stills.held, 'waits', 'wait')} in {op}", culprits or absent),
        culprits=tuple(sorted(culprits)),
        suspects=() if culprits else tuple(sorted(absent)),
        table=stills.table(stills.snapshots),
        evidence=tuple(_evidence(stills, culprits or absent)),
        next_steps=_advice(stills, culprits or absent),
        waits=(WaitEdge(tuple(stills.held), tuple(culprits or absent), op),),
    )


def _awaited_through_lock(stills: Stills) -> Finding | None:
    """A holder that is at work, as one that compiles for all the others, is no fault."""
    holders = {r: held for r in stills.snapshots if (held := _holder(stills, r)) is not None}
    stuck = (r for r in holders.values() if r in stills.in_host_code and r not in holders)
    if (culprit := next((r for r in stuck if not stills.holdup(r).moving), None)) is None:
        return None
    waiters = [rank for rank, holder in holders.items() if holder == culprit]
    holdup = stills.holdup(culprit)
    return Finding(
        Kind.HOST_STALL,
        "proven" if holdup.certain else "likely",
        sentence(f"{_wait_for_lock(stills, waiters)}, which {holdup.clause}."),
        culprits=(culprit,),
        table=stills.table(stills.snapshots),
        evidence=holdup.evidence,
        next_steps=(holdup.advice,),
        waits=(WaitEdge(tuple(waiters), (culprit,), "a file lock"),),
    )


def _holder(stills: Stills, rank: int) -> int | None:
    """The other rank that holds the lock for which this one waits."""
    lock, task = stills.snapshots[rank].lock, stills.hosts.ranks[rank]
    holder = stills.hosts.find(task.host, lock.holder) if lock else None
    return holder.rank if holder and holder is not task else None


def _wait_for_lock(stills: Stills, ranks: list[int]) -> str:
    lock, holder = stills.snapshots[ranks[0]].lock, _holder(stills, ranks[0])
    assert lock
    return f"{verb(ranks, 'waits', 'wait')} for {lock.name}, held by rank {holder}"


def _stuck_for_good(stills: Stills) -> Finding | None:
    """Also when nobody is seen to wait for it, as when all ranks wait for one stale lock."""
    stuck = [rank for rank in stills.snapshots if stills.holdup(rank).certain]
    if not stuck:
        return None
    stuck = _causes_first(stills, stuck)
    subject = name_ranks(_alike(stills, stuck))
    clause = stills.holdup(stuck[0]).clause
    each = "" if len(_alike(stills, stuck)) == 1 else "each of "
    stalled = stills.job.wait_graph.stalled
    return Finding(
        Kind.HOST_STALL,
        "likely",
        sentence(f"{each}{subject} {clause}."),
        culprits=tuple(sorted(stuck)),
        group=stalled[0].group.ref if stalled else None,
        seq=stalled[0].seq or None if stalled else None,
        evidence=(*_evidence(stills, stuck), *describe_chain(stills.job, stalled)),
        next_steps=_advice(stills, stuck),
    )


def _nobody_awaited(job: Job, stills: Stills) -> Finding | None:
    """No rank is shown at fault, but where they all are is worth more than "cannot tell"."""
    if job.wait_graph.stalled or len(stills.snapshots) < len(stills.hosts.ranks):
        return None
    if any(state.unreached for state in job.ranks.values()):
        return None
    ranks = list(stills.snapshots)
    table = stills.table(ranks)
    if not stills.in_host_code:
        still = "stand in calls" if stills.held else "are in calls, and may be moving"
        summary = f"All the ranks seen {still}. Stacks do not show whether the calls agree."
        advice = "Trace the next run, on every node: pytracer run -- COMMAND"
        if not all(map(stills.is_untraced, ranks)):
            return None
        return Finding(Kind.INCONCLUSIVE, "possible", summary, table=table, next_steps=(advice,))
    ordered = _causes_first(stills, stills.in_host_code)
    holdup = stills.holdup(ordered[0])
    quiet = duration(stills.snapshots[ordered[0]].quiet_ns)
    waiting = "" if stills.is_untraced(ordered[0]) else f"No rank waits in a call after {quiet}. "
    return Finding(
        Kind.INCONCLUSIVE,
        "possible",
        f"{waiting}Rank {ordered[0]} {holdup.clause}.",
        table=table,
        evidence=holdup.evidence,
        next_steps=(holdup.advice,),
    )


def _causes_first(stills: Stills, ranks: list[int]) -> list[int]:
    """A rank that waits for a lock that another of them holds is that one's victim."""
    causes = [rank for rank in ranks if _holder(stills, rank) not in ranks] or ranks
    return sorted(causes, key=lambda rank: not stills.holdup(rank).certain)


def _alike(stills: Stills, ranks: list[int]) -> list[int]:
    return [rank for rank in ranks if stills.holdup(rank).state == stills.holdup(ranks[0]).state]


def _summary(stills: Stills, waiting: str, roots: list[int]) -> str:
    clause = stills.holdup(roots[0]).clause
    if waiting.endswith(f" rank {roots[0]}") and len(roots) == 1:  # in a send or a receive
        return sentence(f"{waiting}, which {clause}.")
    if len(roots) == 1:
        return sentence(f"{waiting} for rank {roots[0]}, which {clause}.")
    return sentence(f"{waiting} for {name_ranks(roots)}. Rank {roots[0]} {clause}.")


def _evidence(stills: Stills, ranks: list[int]) -> Iterator[str]:
    distinct = {stills.holdup(rank).state: rank for rank in reversed(ranks)}
    for rank in sorted(distinct.values(), key=ranks.index)[:_MOST_RANKS_DESCRIBED]:
        yield from stills.holdup(rank).evidence


def _locked_out(stills: Stills, victims: list[int]) -> Iterator[str]:
    if victims:
        yield sentence(f"{_wait_for_lock(stills, victims)}.")


def _advice(stills: Stills, ranks: list[int]) -> tuple[str, ...]:
    return (stills.holdup(ranks[0]).advice,)
