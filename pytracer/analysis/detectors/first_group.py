"""Ranks that wait in init_process_group for others that never come, or that meet elsewhere."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis.blame import blame_minority
from pytracer.analysis.deaths import ASKED_TO_STOP, outside_kill
from pytracer.analysis.describe import (
    describe_ending,
    describe_stack,
    duration,
    first_line,
    sentence,
    verb,
)
from pytracer.analysis.finding import Finding, Kind, WaitEdge
from pytracer.analysis.hosts import Task
from pytracer.analysis.job import Job
from pytracer.analysis.meetings import LONG_WAIT_NS, Attendee, nobody_else_came
from pytracer.analysis.stills import Stills
from pytracer.analysis.whereabouts import path_of
from pytracer.ranges import MAX_RANKS, name_ranks
from pytracer.trace.process import Ending

_INIT = "init_process_group"
_TOGETHER_NS = 500_000_000
_MOST_ROWS = 8


def detect(job: Job) -> Iterator[Finding]:
    stills = Stills(job)
    ranks = stills.hosts.ranks
    waiting = {r: _attendee(job, r, t) for r, t in ranks.items() if stills.setup_step(r) == _INIT}
    if died := _died_first(job, stills, waiting):
        yield died
    elif any(map(_has_lasted, waiting.values())):
        finding = (
            _claimed_twice(stills) or _disagreement(job, waiting) or _absence(job, stills, waiting)
        )
        evidence = (*finding.evidence, *_evidence(job, waiting))
        yield replace(finding, table=_table(job, waiting), evidence=evidence)


def _attendee(job: Job, rank: int, task: Task) -> Attendee:
    phase, environment = job.ranks[rank].phase, task.environment
    if phase is None:
        endpoint = f"{environment.get('MASTER_ADDR', '')}:{environment.get('MASTER_PORT', '')}"
        return Attendee(task, endpoint.strip(":"), task.snapshots[-1].quiet_ns)
    error = str(task.events("phase")[-1].data.get("text", ""))
    waited = job.ranks[rank].until_ns - phase.time_ns
    return Attendee(task, str(phase.data.get("endpoint", "")), waited, error)


def _has_lasted(attendee: Attendee) -> bool:
    timed_out = "time" in attendee.error.lower() or "EADDRINUSE" in attendee.error
    return bool(attendee.task.snapshot or timed_out or attendee.waited_ns > LONG_WAIT_NS)


def _died_first(job: Job, stills: Stills, waiting: dict[int, Attendee]) -> Finding | None:
    """It was started as a rank, and ended badly before it made a process group."""
    endings = {
        rank: ending
        for rank, task in stills.hosts.ranks.items()
        if task.process.header.origin == "trace" and (ending := task.process.ending)
    }
    early = {r: e for r, e in endings.items() if r not in job.ranks and _is_own_death(e)}
    if not early or any(state.calls for state in job.ranks.values()):
        return None
    rank, ending = min(early.items(), key=lambda pair: pair[1].time_ns)
    if outside_kill(ending):
        # Killed along with the rest, it is only the end of a job that hung.
        others = (other.time_ns for r, other in endings.items() if r != rank)
        together = any(abs(time - ending.time_ns) < _TOGETHER_NS for time in others)
        if together or (ending.how == "vanished" and stills.hosts.ranks[rank].snapshots):
            return None
    alike = tuple(r for r, e in early.items() if describe_ending(e) == describe_ending(ending))
    hosts = {stills.hosts.ranks[r].host for r in early}
    unordered = len(alike) < len(early) and len(hosts) > 1 and bool(hosts & job.unordered_hosts)
    subject = f"{name_ranks(alike)} died before {_INIT}: {'each' if alike[1:] else 'it'}"
    stack = describe_stack(ending.stack)
    rest = " The other ranks only waited for it." if waiting else ""
    return Finding(
        Kind.RANK_DIED,
        "likely" if ending.how == "vanished" else "proven",
        sentence(f"{subject} {describe_ending(ending)}").rstrip(".") + ".",
        culprits=() if unordered else alike,
        suspects=tuple(early) if unordered else (),
        evidence=(*([f"Rank {rank} raised at {stack}"] if stack else []), *_evidence(job, waiting)),
        next_steps=(f"Read the end of rank {rank}'s output.{rest}",),
        began_ns=ending.time_ns,
    )


def _is_own_death(ending: Ending) -> bool:
    return not ending.clean and outside_kill(ending) not in ASKED_TO_STOP


def _claimed_twice(stills: Stills) -> Finding | None:
    claims: dict[int, list[Task]] = defaultdict(list)
    for task in stills.hosts.tasks:
        if task.declared_rank is not None and task.process.header.origin == "trace":
            claims[task.declared_rank].append(task)
    if not (twice := sorted(rank for rank, tasks in claims.items() if tasks[1:])):
        return None
    world = range(min(stills.job.trace.world_size, MAX_RANKS))
    unclaimed = [rank for rank in world if rank not in stills.hosts.ranks]
    nobody = f", and none is seen as {name_ranks(unclaimed)}" if unclaimed else ""
    holders = " and ".join(f"pid {task.pid} on {task.host}" for task in claims[twice[0]][:4])
    return Finding(
        Kind.RENDEZVOUS,
        "proven",
        f"More than one process was started as {name_ranks(twice)}{nobody}.",
        # A rank without a trace may be on a node whose traces are elsewhere.
        culprits=tuple(unclaimed) if len(unclaimed) <= len(twice) else (),
        suspects=tuple(unclaimed) if len(unclaimed) > len(twice) else (),
        evidence=(f"Rank {twice[0]} is {holders}.",),
        next_steps=("Use no RANK twice. With several nodes, give each its own node rank.",),
    )


def _disagreement(job: Job, waiting: dict[int, Attendee]) -> Finding | None:
    # Those that expect fewer ranks may have got through, so they have a say too.
    sizes = {rank: state.process.world_size for rank, state in job.ranks.items()}
    ports = {rank: attendee.port for rank, attendee in waiting.items() if ":" in attendee.endpoint}
    for name, values in (("WORLD_SIZE", sizes), ("MASTER_PORT", ports)):
        camps: dict[object, list[int]] = defaultdict(list)
        for rank, value in values.items():
            camps[value].append(rank)
        if len(camps) > 1 and all(camps):
            blame = blame_minority(list(camps.values()), len(values), all_seen=True)
            said = "; ".join(f"{verb(r, 'has', 'have')} {v}" for v, r in list(camps.items())[:4])
            what = "the world size" if name == "WORLD_SIZE" else "where to meet"
            return Finding(
                Kind.RENDEZVOUS,
                "proven",
                f"The ranks disagree on {what}: {said}.",
                culprits=blame.culprits,
                suspects=blame.suspects,
                next_steps=(f"Give every rank the same {name}.",),
            )
    return None


def _absence(job: Job, stills: Stills, waiting: dict[int, Attendee]) -> Finding:
    ranks = stills.hosts.ranks
    world = range(min(job.trace.world_size, MAX_RANKS))
    unseen = [rank for rank in world if rank not in ranks]
    late = [
        rank
        for rank in ranks
        if rank not in waiting
        and (rank not in job.ranks or (stills.is_untraced(rank) and rank in stills.in_host_code))
    ]
    waits = f"{verb(list(waiting), 'waits', 'wait')} in {_INIT}"
    edge = (WaitEdge(tuple(waiting), tuple(late or unseen), _INIT),)
    if late:
        return replace(_latecomers(stills, waits, late), waits=edge)
    if not unseen:
        return _all_came(waits, waiting)
    proven = nobody_else_came(list(waiting.values()))
    fate = "never came" if proven else "left no sign of having come"
    return Finding(
        Kind.RENDEZVOUS,
        "proven" if proven else "likely",
        sentence(f"{waits} for {name_ranks(unseen)}, which {fate}."),
        culprits=tuple(unseen) if proven else (),
        suspects=() if proven else tuple(unseen),
        next_steps=(
            f"Check that {name_ranks(unseen)} started, with the same MASTER_ADDR and MASTER_PORT, "
            "and that no RANK is used twice. Add the traces from there, if any.",
        ),
        waits=edge,
    )


def _latecomers(stills: Stills, waits: str, late: list[int]) -> Finding:
    rank = next((rank for rank in late if rank in stills.snapshots), late[0])
    holdup = stills.holdup(rank) if rank in stills.snapshots else None
    ending = stills.hosts.ranks[rank].process.ending
    fate = holdup.clause if holdup else describe_ending(ending) if ending else "is still running"
    if all(_is_starting(stills, rank) for rank in late):
        summary = f"{waits}, while {verb(late, 'is', 'are')} still starting."
        advice = "A slow import is no fault. A package directory on a local disk makes it quicker."
        evidence = holdup.evidence if holdup else ()
        return Finding(
            Kind.INCONCLUSIVE,
            "possible",
            sentence(summary),
            evidence=evidence,
            next_steps=(advice,),
        )
    return Finding(
        Kind.RENDEZVOUS,
        "proven" if (holdup and holdup.certain) or (ending and ending.clean) else "likely",
        sentence(f"{waits} for {name_ranks(late)}, which never reached it. Rank {rank} {fate}."),
        culprits=tuple(late),
        evidence=holdup.evidence if holdup else (),
        next_steps=(holdup.advice if holdup else f"Make every rank call {_INIT}.",),
    )


def _is_starting(stills: Stills, rank: int) -> bool:
    snapshot = stills.snapshots.get(rank)
    if snapshot is None or stills.holdup(rank).certain:
        return False
    return snapshot.importing or (snapshot.busy and not snapshot.stack)


def _all_came(waits: str, waiting: dict[int, Attendee]) -> Finding:
    dialling = [rank for rank, attendee in waiting.items() if attendee.dials]
    if dialling:
        return Finding(
            Kind.RENDEZVOUS,
            "likely",
            sentence(
                f"{waits}, and {name_ranks(dialling)} cannot reach {waiting[dialling[0]].endpoint}."
            ),
            suspects=tuple(dialling),
            next_steps=("Check MASTER_ADDR, the name that it resolves to, and the firewall.",),
        )
    return Finding(
        Kind.COMM_INIT,
        "possible",
        sentence(f"every rank came, but {waits}: the backend cannot connect them."),
        next_steps=(
            "Name a network interface that all nodes share, in GLOO_SOCKET_IFNAME, "
            "NCCL_SOCKET_IFNAME or HCCL_SOCKET_IFNAME, and check the firewall.",
        ),
    )


def _table(job: Job, waiting: dict[int, Attendee]) -> tuple[tuple[str, ...], ...]:
    camps: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank, attendee in waiting.items():
        camps[attendee.stance(), f"world size {job.ranks[rank].process.world_size}"].append(rank)
    return tuple(
        (name_ranks(ranks, 4), waiting[ranks[0]].stance(several=len(ranks) > 1), size)
        for (_, size), ranks in camps.items()
    )[:_MOST_ROWS]


def _evidence(job: Job, waiting: dict[int, Attendee]) -> Iterator[str]:
    if not waiting:
        return
    rank, attendee = max(waiting.items(), key=lambda pair: pair[1].waited_ns)
    yield sentence(f"{name_ranks(waiting)} waited up to {duration(attendee.waited_ns)} in {_INIT}.")
    state, snapshot = job.ranks[rank], attendee.task.snapshot
    site = state.process.stack(state.phase.data.get("site", 0)) if state.phase else ()
    if origin := describe_stack(site) or (snapshot and path_of(snapshot)):
        yield f"  at {origin}"
    for rank, attendee in [pair for pair in waiting.items() if pair[1].error][:1]:
        yield f"Rank {rank} gave up: {first_line(attendee.error)}"
