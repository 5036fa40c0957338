"""Launchers that never assembled, so that no rank started."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytracer.analysis.describe import duration, first_line, plural
from pytracer.analysis.finding import Confidence, Finding, Kind
from pytracer.analysis.hosts import Task, hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.meetings import (
    LONG_WAIT_NS,
    Agent,
    nobody_else_came,
    waiting_agent,
)
from pytracer.launchers import is_elastic_launcher
from pytracer.ranges import fold

_MOST_ROWS = 8
_MOST_NODES = 1 << 16
_LOOPBACK = ("127.", "localhost", "[::1]")


@dataclass(frozen=True)
class _Cause:
    summary: str
    advice: str
    confidence: Confidence = "proven"
    absent_nodes: tuple[int, ...] = ()


def detect(job: Job) -> Iterator[Finding]:
    tasks = hosts_of(job).tasks
    agents = [agent for task in tasks if task.is_launcher and (agent := waiting_agent(task))]
    # A launcher that was tried again has made way for the later one.
    assembled = [e.time_ns for t in tasks for e in t.events("launch") if e.data["state"] == "ended"]
    agents = [a for a in agents if a.task.process.last_seen_ns >= max(assembled, default=0)]
    if not any(a.task.snapshots or a.waited_ns > LONG_WAIT_NS or _gave_up(a) for a in agents):
        return
    if any(_is_starting(task) for task in tasks) and not any(map(_gave_up, agents)):
        return
    agents.sort(key=lambda agent: (agent.node_rank or 0, not agent.listens))
    cause = _disagreement(agents) or _absence(agents)
    ranks = tuple(rank for node in cause.absent_nodes for rank in agents[0].ranks_of(node))
    proven = cause.confidence == "proven"
    restarting = "The ranks were not restarted" if job.ranks else "No rank has started"
    yield Finding(
        Kind.RENDEZVOUS,
        "possible" if job.ranks else cause.confidence,
        f"{restarting}: {cause.summary}",
        culprits=ranks if proven else (),
        suspects=() if proven else ranks,
        table=_table(agents),
        evidence=tuple(_evidence(agents)),
        next_steps=(cause.advice,),
    )


def _is_starting(task: Task) -> bool:
    """A launcher that is still importing torch is on its way."""
    snapshot = task.snapshot
    starting = snapshot is not None and snapshot.busy and not task.events("launch")
    return starting and is_elastic_launcher(task.command) and not task.process.ending


def _gave_up(agent: Agent) -> bool:
    return bool(agent.error) and not agent.error.startswith("SignalException")


def _disagreement(agents: list[Agent]) -> _Cause | None:
    first = agents[0]
    claims = Counter(agent.node_rank for agent in agents if agent.node_rank is not None)
    if repeated := [node for node, count in claims.items() if count > 1]:
        summary = f"{claims[repeated[0]]} launchers claim node rank {repeated[0]}."
        return _Cause(summary, f"Give each node its own --node-rank, from 0 to {first.nodes - 1}.")
    if strays := [agent for agent in agents if agent.port != first.port]:
        return _Cause(
            f"the nodes use different ports. {_name(first).capitalize()} {first.stance()}, but "
            f"{_name(strays[0])} {strays[0].stance()}.",
            "Give every node the same --master-port, or the same --rdzv-endpoint.",
            absent_nodes=tuple(a.node_rank for a in strays if a.node_rank and first.node_rank == 0),
        )
    if first.backend != "static" and len(ids := dict.fromkeys(a.id for a in agents)) > 1:
        summary = f"the nodes use different rendezvous ids: {', '.join(list(ids)[:4])}."
        return _Cause(summary, "Give every node the same --rdzv-id.")
    if len(backends := dict.fromkeys(agent.backend for agent in agents)) > 1:
        summary = f"the nodes use different rendezvous backends: {', '.join(backends)}."
        return _Cause(summary, "Give every node the same --rdzv-backend.")
    if len(counts := {agent.nodes for agent in agents}) > 1:
        summary = f"the nodes disagree on how many they are: {fold(sorted(counts))}."
        return _Cause(summary, "Give every node the same --nnodes.")
    if beyond := [node for node in claims if node >= first.nodes]:
        summary = f"node rank {beyond[0]} is out of range for {plural(first.nodes, 'node')}."
        return _Cause(summary, f"Node ranks run from 0 to {first.nodes - 1}.")
    return None


def _absence(agents: list[Agent]) -> _Cause:
    first = agents[0]
    if taken := [agent for agent in agents if agent.found_port_taken]:
        advice = "End the earlier job that holds the port, or choose another --master-port."
        return _Cause(f"{_name(taken[0])} {taken[0].stance()}.", advice)
    dialling = [agent for agent in agents if agent.dials]
    host = next((agent for agent in agents if agent.listens), None)
    if dialling and host:
        is_local = dialling[0].endpoint.startswith(_LOOPBACK)
        return _Cause(
            f"{_name(dialling[0])} {dialling[0].stance()}, and does not reach {_name(host)}, which "
            f"{host.stance()}.",
            f"Set --master-addr to an address of {host.task.host} that every node can reach"
            + ("; a loopback address is not one." if is_local else ", and check the firewall."),
            "likely",
            tuple(agent.node_rank for agent in dialling if agent.node_rank is not None),
        )
    present = {agent.node_rank for agent in agents}
    nodes = range(min(first.nodes, _MOST_NODES) if first.node_rank is not None else 0)
    absent = tuple(node for node in nodes if node not in present)
    which = f"node{'s' if len(absent) > 1 else ''} {fold(absent)}" if absent else "the other nodes"
    if len(agents) >= first.nodes:
        advice = f"Check that {first.endpoint} names one of the nodes, and that all can reach it."
        return _Cause(f"all {first.nodes} launchers wait at {first.endpoint}.", advice, "likely")
    advice = f"Check that {which} started, with the same address and port, and can reach it."
    if nobody_else_came(agents):
        summary = f"{len(agents)} of {first.nodes} nodes joined, and {which} never came."
        return _Cause(summary, advice, "proven", absent)
    summary = f"{_name(first)} {first.stance()}, and nothing shows that {which} came."
    return _Cause(summary, f"{advice} Add the traces from there, if any.", "likely", absent)


def _name(agent: Agent) -> str:
    return agent.task.host if agent.node_rank is None else f"node {agent.node_rank}"


def _table(agents: list[Agent]) -> tuple[tuple[str, ...], ...]:
    camps: dict[tuple[str, ...], list[Agent]] = defaultdict(list)
    for agent in agents:
        id_ = "" if agent.backend == "static" else f"id {agent.id}"
        camps[agent.stance(), str(agent.nodes), id_].append(agent)
    return tuple(_row(members, id_) for (_, _, id_), members in camps.items())[:_MOST_ROWS]


def _row(agents: list[Agent], id_: str) -> tuple[str, ...]:
    several = len(agents) > 1
    expected = f"{'expect' if several else 'expects'} {plural(agents[0].nodes, 'node')}"
    return _members(agents), agents[0].stance(several), expected, id_


def _members(agents: list[Agent]) -> str:
    first = agents[0]
    where = f"({first.task.host}, pid {first.task.pid})"
    if len(agents) == 1:
        return f"{'launcher' if first.node_rank is None else _name(first)} {where}"
    numbers = fold(agent.node_rank for agent in agents if agent.node_rank is not None)
    return f"nodes {numbers}" if 0 < len(numbers) < 40 else f"{len(agents)} nodes"


def _evidence(agents: list[Agent]) -> Iterator[str]:
    yield f"The longest wait is {duration(max(agent.waited_ns for agent in agents))}."
    for agent in [agent for agent in agents if _gave_up(agent)][:2]:
        yield f"{_name(agent).capitalize()} gave up: {first_line(agent.error)}"
