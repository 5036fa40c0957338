"""Sorts the processes found in a directory into runs, and each run into attempts."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pytracer.trace.process import Process


@dataclass
class Run:
    name: str
    attempts: list[list[Process]]  # oldest first
    last_seen_ns: int


def sort_into_runs(processes: list[Process]) -> list[Run]:
    """Oldest first."""
    by_id: dict[str, list[Process]] = defaultdict(list)
    for process in sorted(processes, key=lambda process: process.header.started_ns):
        by_id[process.header.run].append(process)
    unnamed = _join_skewed(_overlapping(by_id.pop("", [])))
    named = list(by_id.items())
    taken: Counter[str] = Counter()
    for members in unnamed:
        name = time.strftime("%Y%m%d-%H%M%S", time.gmtime(_seconds(members[0].header.started_ns)))
        taken[name] += 1
        named.append((name if taken[name] == 1 else f"{name}-{taken[name]}", members))
    runs = [
        Run(name, _attempts(members), max(process.last_seen_ns for process in members))
        for name, members in named
    ]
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


def _join_skewed(runs: list[list[Process]]) -> list[list[Process]]:
    """Clocks differ between nodes, and snapshots are taken one node at a time.

    So a stretch of time joins the previous one if it holds other hosts' ranks of the same world.
    """
    joined: list[list[Process]] = []
    for run in runs:
        if joined and _complement_each_other(joined[-1], run):
            joined[-1] += run
        else:
            joined.append(run)
    return joined


def _complement_each_other(first: list[Process], second: list[Process]) -> bool:
    other_hosts = {p.header.host for p in first}.isdisjoint(p.header.host for p in second)
    if {p.header.origin for p in second} & {"snapshot", "dump", "log"}:
        return other_hosts
    ranks = [[p for p in run if p.rank is not None] for run in (first, second)]
    return (
        other_hosts
        and {p.rank for p in ranks[0]}.isdisjoint(p.rank for p in ranks[1])
        and bool({_world(p) for p in ranks[0]} & {_world(p) for p in ranks[1]})
    )


def _world(process: Process) -> tuple[int, str]:
    event = process.last("rank")
    return process.world_size, str(event.data.get("store", "")) if event else ""


@dataclass
class _Attempt:
    world: tuple[int, str]
    processes: list[Process] = field(default_factory=list)
    ranks: set[int | None] = field(default_factory=set)
    ends_by_host: dict[str, int] = field(default_factory=dict)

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
    ranks = [p for p in processes if p.rank is not None and p.header.origin == "trace"]
    if len({process.rank for process in ranks}) == len(ranks):
        return [processes]
    attempts: list[_Attempt] = []
    for process in ranks:
        home = next((attempt for attempt in attempts if attempt.admits(process)), None)
        if home is None:
            attempts.append(home := _Attempt(_world(process)))
        home.add(process)
    if len(attempts) == 2 and _wait_at_one_store(*attempts):
        return [processes]
    placed = set(ranks)
    others = [process for process in processes if process not in placed]
    return [a.processes + _alive_during(a.processes, others) for a in attempts]


def _wait_at_one_store(first: _Attempt, second: _Attempt) -> bool:
    """Then they are one world that never assembled, because a rank number is used twice."""
    ranks = first.processes + second.processes
    phases = [event.data for process in ranks for event in process.named("phase")]
    return (
        first.world == second.world
        and len(ranks) <= first.world[0]
        and len({phase["endpoint"] for phase in phases if "endpoint" in phase}) == 1
        and not any(phase.get("state") == "ended" for phase in phases)
        and bool(_alive_during(first.processes, second.processes))
    )


def _alive_during(ranks: list[Process], others: list[Process]) -> list[Process]:
    began = min(process.header.started_ns for process in ranks)
    ended = max(process.last_seen_ns for process in ranks)
    return [p for p in others if p.header.started_ns <= ended and p.last_seen_ns >= began]
