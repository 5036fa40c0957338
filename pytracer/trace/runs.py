"""Sorts the processes found in a directory into runs, and each run into attempts."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct

from pytracer.common.launchers import assigned_rank
from pytracer.trace.events import CommInit, Description, Launch, Phase, Rank
from pytracer.trace.process import Process

_MOST_RUNS_APART = 16


class Run(Struct):
    name: str
    attempts: list[list[Process]]  # oldest first

    @property
    def owners(self) -> set[str]:
        return {_owner(process) for attempt in self.attempts for process in attempt} - {""}


def sort_into_runs(processes: list[Process]) -> list[Run]:
    """Oldest first."""
    by_id: dict[str, list[Process]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: process.header.started_ns):
        by_id[process.header.run].append(process)
    together = _join_parts(_overlapping(by_id.pop("", [])))
    runs = [Run(name, _attempts(members)) for name, members in by_id.items()]
    taken: Counter[str] = Counter()
    for attempts in (job for members in together for job in _separate_jobs(members)):
        began = min(process.header.started_ns for process in attempts[0])
        name = time.strftime("%Y%m%d-%H%M%S", time.gmtime(_seconds(began)))
        taken[name] += 1
        runs.append(Run(name if taken[name] == 1 else f"{name}-{taken[name]}", attempts))
    return sorted(runs, key=lambda run: min(p.header.started_ns for p in run.attempts[-1]))


def _seconds(nanoseconds: int) -> int:
    return min(max(nanoseconds // 10**9, 0), 2**33)


def _overlapping(processes: list[Process]) -> list[list[Process]]:
    runs: list[list[Process]] = []
    end = 0
    for process in processes:
        if not runs or process.header.started_ns > end:
            runs.append([])
        runs[-1].append(process)
        end = max(end, process.last_seen_ns)
    return runs


def _join_parts(runs: list[list[Process]]) -> list[list[Process]]:
    """Clocks differ between nodes, and snapshots are taken one node at a time.

    So a stretch of time joins an earlier one if it holds other ranks of the same job.
    """
    joined: list[list[Process]] = []
    for run in runs:
        latest = joined[: -_MOST_RUNS_APART - 1 : -1]
        fitting = [earlier for earlier in latest if _complement_each_other(earlier, run)]
        sure = (earlier for earlier in fitting if _share(earlier, run, _communicators))
        if home := next(sure, joined[-1] if fitting and fitting[0] is joined[-1] else None):
            home += run
        else:
            joined.append(run)
    return joined


def _complement_each_other(first: list[Process], second: list[Process]) -> bool:
    other_hosts = {p.header.host for p in first}.isdisjoint(p.header.host for p in second)
    if not all(process.sees.life for process in second):
        return other_hosts
    ours, theirs = _ranks(first), _ranks(second)
    if not (ours and theirs):  # a launcher, before its ranks or on a node that has none
        return _share(first, second, _owners) or (other_hosts and _share(first, second, _endpoints))
    if other_hosts and _wait_at_one_store([p for p in (*first, *second) if p.rank is not None]):
        return True
    return ours.isdisjoint(theirs) and (
        (other_hosts and _share(first, second, _signs_of_world))
        or _share(first, second, _communicators)
    )


def _place(process: Process) -> tuple[int, int] | None:
    """Its rank and world size, also if it was only started with those."""
    if process.rank is not None:
        return process.rank, process.world_size
    given = (assigned_rank(known.environment) for known in process.all(Description))
    return next(filter(None, given), None)


def _ranks(processes: list[Process]) -> set[int]:
    """In a pod, the launcher's RANK is that of its node, so those count only if none is known."""
    known = {process.rank for process in processes if process.rank is not None}
    return known or {place[0] for place in map(_place, processes) if place}


def _signs_of_world(process: Process) -> set[str]:
    """Either will do, since ranks that disagree on the other are a fault to be found."""
    place, store = _place(process), _world(process)[1]
    return {f"size {place[1]}", *([f"store {store}"] if store else [])} if place else set()


def _share(
    first: list[Process], second: list[Process], facts: Callable[[Process], set[str]]
) -> bool:
    known = {fact for process in first for fact in facts(process)}
    return any(known & facts(process) for process in second)


def _communicators(process: Process) -> set[str]:
    """Unlike a torch group's, their keys come from ids that no other job has."""
    keys = {group.key for group in process.groups.values() if group.layer != "torch"}
    return keys | {made.unique_id for made in process.all(CommInit)} - {""}


def _endpoints(process: Process) -> set[str]:
    return {launch.endpoint for launch in process.all(Launch)} - {""}


def _owners(process: Process) -> set[str]:
    return {_owner(process)} - {""}


def _owner(process: Process) -> str:
    """The key of the `pytracer run` that started it, if one did."""
    keys = (known.environment.get("PYTRACER_SPOOL") for known in process.all(Description))
    return next(filter(None, keys), "")


def _separate_jobs(processes: list[Process]) -> list[list[list[Process]]]:
    """The attempts of each job among processes that were alive together.

    Worlds are one job if one command started them. Without `run`, that command is a parent.
    """
    attempts = _attempts(processes)
    if len({_owner(process) for process in processes}) == 1 == len(attempts):
        return [attempts]
    jobs: list[tuple[set[str], list[list[Process]]]] = []
    for attempt in attempts:
        starters = {_starter(p) for p in attempt if p.rank is not None} - {""}
        same = (job for job in jobs if job[0] & starters or _may_restart(job[1][-1], attempt))
        if (job := next(same, None)) is None:
            jobs.append(job := (set(), []))
        job[0].update(starters)
        job[1].append(attempt)
    known = {starter for starters, _ in jobs for starter in starters}

    def belongs(process: Process, starters: set[str], attempt: list[Process]) -> bool:
        owner = _owner(process)
        if process.rank is not None or not owner or owner in starters:
            return True
        # Its ranks may be missing, or be started by a service that passes on no variables.
        ranks = [p for p in attempt if p.rank is not None]
        is_whole = bool(ranks) and len(ranks) >= ranks[0].world_size and all(map(_owner, ranks))
        return owner not in known and not is_whole

    kept = [[[p for p in a if belongs(p, starters, a)] for a in own] for starters, own in jobs]
    placed = {process for own in kept for attempt in own for process in attempt}
    strangers: dict[str, list[Process]] = defaultdict(list)
    for process in processes:
        if process not in placed and _owner(process) not in ("", *known):
            strangers[_owner(process)].append(process)
    return kept + [[own] for own in strangers.values()]


def _starter(process: Process) -> str:
    return _owner(process) or (f"{process.header.host}/{process.parent}" if process.parent else "")


def _may_restart(earlier: list[Process], later: list[Process]) -> bool:
    ranks = [[p for p in attempt if p.rank is not None] for attempt in (earlier, later)]
    if any(map(_owner, (*ranks[0], *ranks[1]))):
        return False
    return not all(map(_starter, ranks[1])) or not _alive_during(*ranks)


def _world(process: Process) -> tuple[int, str]:
    return process.world_size, known.store if (known := process.latest(Rank)) else ""


class _Attempt(Struct):
    world: tuple[int, str]
    processes: list[Process] = []
    ranks: set[int | None] = set()
    ends_by_host: dict[str, int] = {}

    def add(self, process: Process) -> None:
        self.processes.append(process)
        self.ranks.add(process.rank)
        host = process.header.host
        end = process.last_seen_ns if process.ending else 2**63
        self.ends_by_host[host] = max(self.ends_by_host.get(host, 0), end)

    def admits(self, process: Process) -> bool:
        over = self.ends_by_host.get(process.header.host, 2**63) < process.header.started_ns
        return _world(process) == self.world and process.rank not in self.ranks and not over


def _attempts(processes: list[Process]) -> list[list[Process]]:
    """A repeated rank starts a new attempt, or a separate world if both are alive."""
    ranks = [p for p in processes if p.rank is not None and p.sees.life]
    if len({process.rank for process in ranks}) == len(ranks):
        return [processes]
    attempts: list[_Attempt] = []
    for process in ranks:
        home = next((attempt for attempt in attempts if attempt.admits(process)), None)
        if home is None:
            attempts.append(home := _Attempt(_world(process)))
        home.add(process)
    if (
        len(attempts) == 2
        and _wait_at_one_store(ranks)
        and _alive_during(*(a.processes for a in attempts))
    ):
        return [processes]
    placed = set(ranks)
    others = [process for process in processes if process not in placed]
    return [a.processes + _alive_during(a.processes, others) for a in attempts]


def _wait_at_one_store(ranks: list[Process]) -> bool:
    """Then they are one world that never assembled, even if a rank number is used twice."""
    phases = [phase for process in ranks for phase in process.all(Phase)]
    return (
        len(set(map(_world, ranks))) == 1
        and len(ranks) <= ranks[0].world_size
        and len({phase.endpoint for phase in phases if phase.endpoint}) == 1
        and not any(phase.state == "ended" for phase in phases)
    )


def _alive_during(ranks: list[Process], others: list[Process]) -> list[Process]:
    """Only times of one host are compared. On a host without these ranks, any time will do."""
    spans: dict[str, tuple[int, int]] = {}
    for rank in ranks:
        began, ended = spans.get(rank.header.host, (2**63, 0))
        spans[rank.header.host] = min(began, rank.header.started_ns), max(ended, rank.last_seen_ns)

    def overlaps(process: Process) -> bool:
        began, ended = spans.get(process.header.host, (0, 2**63))
        return process.header.started_ns <= ended and process.last_seen_ns >= began

    return list(filter(overlaps, others))
