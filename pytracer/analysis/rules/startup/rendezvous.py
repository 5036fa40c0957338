"""Launchers that never assembled, so that no rank started."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Confidence, Finding, Findings, Kind
from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.processes.rendezvous import (
    LONG_WAIT_NS,
    Agent,
    nobody_else_came,
    waiting_agent,
)
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.common.launchers import is_elastic_launcher
from pytracer.common.message import N_, _, _n, duration, sentences
from pytracer.common.ranges import fold
from pytracer.trace.events import Launch

_MOST_ROWS = 8
_MOST_NODES = 1 << 16
_LOOPBACK = ("127.", "localhost", "[::1]")


class _Reason(NamedTuple):
    text: str
    advice: str
    confidence: Confidence = "proven"
    absent_nodes: Sequence[int] = ()


@rule("startup.rendezvous")
def rendezvous(job: Job) -> Findings:
    tasks = job.tree.tasks
    agents = [agent for task in tasks if task.is_launcher and (agent := waiting_agent(task))]
    # A launcher that was tried again has made way for the later one.
    assembled = [e.time_ns for task in tasks for e in task.all(Launch) if e.state == "ended"]
    agents = [a for a in agents if a.task.process.last_seen_ns >= max(assembled, default=0)]
    if not any(a.task.snapshots or a.waited_ns > LONG_WAIT_NS or _gave_up(a) for a in agents):
        return
    if any(map(_is_starting, tasks)) and not any(map(_gave_up, agents)):
        return
    agents.sort(key=lambda agent: (agent.node_rank or 0, not agent.listens))
    reason = disagreement(agents) or _absence(agents)
    ranks = [rank for node in reason.absent_nodes for rank in agents[0].ranks_of(node)]
    summary = (
        N_("The ranks were not restarted: {why}.")
        if job.ranks
        else N_("No rank has started: {why}.")
    )
    evidence = [_("The longest wait is {time}.", time=duration(max(a.waited_ns for a in agents)))]
    for agent in list(filter(_gave_up, agents))[:2]:
        evidence.append(
            _("{Who} gave up: {error}", who=_name(agent), error=say.first_line(agent.error))
        )
    yield Finding(
        Kind.RENDEZVOUS,
        "possible" if job.ranks else reason.confidence,
        _(summary, why=reason.text),
        *accuse(ranks, reason.confidence == "proven"),
        table=_table(agents),
        evidence=evidence,
        next_steps=[reason.advice],
    )


def _is_starting(task: Task) -> bool:
    """A launcher that is still importing torch is on its way."""
    starting = task.snapshot is not None and task.snapshot.busy and not task.all(Launch)
    return starting and is_elastic_launcher(task.command) and not task.process.ending


def _gave_up(agent: Agent) -> bool:
    return bool(agent.error) and not agent.error.startswith("SignalException")


def disagreement(agents: list[Agent]) -> _Reason | None:
    first, last = agents[0], agents[0].nodes - 1
    claims = Counter(agent.node_rank for agent in agents if agent.node_rank is not None)
    same = partial(_, N_("Give every node the same {name}."))
    if repeated := [node for node, count in claims.items() if count > 1]:
        text = _(
            "{count} launchers claim node rank {node}", count=claims[repeated[0]], node=repeated[0]
        )
        return _Reason(text, _("Give each node its own --node-rank, from 0 to {last}.", last=last))
    if strays := [agent for agent in agents if agent.port != first.port]:
        text = _(
            "the nodes use different ports. {One}, but {other}",
            one=_does(first),
            other=_does(strays[0]),
        )
        advice = _("Give every node the same --master-port, or the same --rdzv-endpoint.")
        absent = [agent.node_rank for agent in strays if agent.node_rank and first.node_rank == 0]
        return _Reason(text, advice, absent_nodes=absent)
    if first.backend != "static" and len(ids := list(dict.fromkeys(a.id for a in agents))) > 1:
        text = _("the nodes use different rendezvous ids: {values}", values=", ".join(ids[:4]))
        return _Reason(text, same(name="--rdzv-id"))
    if len(backends := dict.fromkeys(agent.backend for agent in agents)) > 1:
        text = _(
            "the nodes use different rendezvous backends: {values}", values=", ".join(backends)
        )
        return _Reason(text, same(name="--rdzv-backend"))
    if len(counts := {agent.nodes for agent in agents}) > 1:
        text = _("the nodes disagree on how many they are: {values}", values=fold(sorted(counts)))
        return _Reason(text, same(name="--nnodes"))
    if beyond := [node for node in claims if node > last]:
        text = _(
            "node rank {node} is out of range for {nodes}",
            node=beyond[0],
            nodes=_nodes(first.nodes),
        )
        return _Reason(text, _("Node ranks run from 0 to {last}.", last=last))
    return None


def _absence(agents: list[Agent]) -> _Reason:
    first = agents[0]
    if taken := [agent for agent in agents if agent.found_port_taken]:
        advice = _("End the earlier job that holds the port, or choose another --master-port.")
        return _Reason(_does(taken[0]), advice)
    dialling = [agent for agent in agents if agent.dials]
    if dialling and (host := next((agent for agent in agents if agent.listens), None)):
        fields = {"one": _does(dialling[0]), "other": _name(host), "stance": say.stance(host)}
        is_local = dialling[0].endpoint.startswith(_LOOPBACK)
        advice = _(
            "Set --master-addr to an address of {host} that every node can reach{more}.",
            host=host.task.host,
            more=_("; a loopback address is not one")
            if is_local
            else _(", and check the firewall"),
        )
        absent = [agent.node_rank for agent in dialling if agent.node_rank is not None]
        return _Reason(
            _("{one}, and does not reach {other}, which {stance}", **fields),
            advice,
            "likely",
            absent,
        )
    if len(agents) >= first.nodes:
        text = _("all {count} launchers wait at {store}", count=first.nodes, store=first.endpoint)
        advice = _(
            "Check that {store} names one of the nodes, and that all can reach it.",
            store=first.endpoint,
        )
        return _Reason(text, advice, "likely")
    nodes = range(min(first.nodes, _MOST_NODES) if first.node_rank is not None else 0)
    absent = sorted(set(nodes) - {agent.node_rank for agent in agents})
    which = _numbered(absent) if absent else _("the other nodes")
    advice = _(
        "Check that {nodes} started, with the same address and port, and can reach it.", nodes=which
    )
    if nobody_else_came(agents):
        text = _(
            "{count} of {size} nodes joined, and {nodes} never came",
            count=len(agents),
            size=first.nodes,
            nodes=which,
        )
        return _Reason(text, advice, "proven", absent)
    text = _("{one}, and nothing shows that {nodes} came", one=_does(first), nodes=which)
    return _Reason(
        text, sentences(advice, _("Add the traces from there, if any.")), "likely", absent
    )


def _name(agent: Agent) -> str:
    return agent.task.host if agent.node_rank is None else _numbered([agent.node_rank])


def _does(agent: Agent) -> str:
    return _("{who} {stance}", who=_name(agent), stance=say.stance(agent))


def _numbered(nodes: list[int]) -> str:
    return _n("node {listed}", "nodes {listed}", len(nodes), listed=fold(nodes))


def _nodes(count: int) -> str:
    return _n("{count:,} node", "{count:,} nodes", count)


def _table(agents: list[Agent]) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, int, str], list[Agent]] = defaultdict(list)
    for agent in agents:
        id_ = "" if agent.backend == "static" else f"id {agent.id}"
        alike[say.stance(agent), agent.nodes, id_].append(agent)
    return [
        (_members(own), say.stance(own[0], len(own)), expected, id_)
        for (_stance, nodes, id_), own in list(alike.items())[:_MOST_ROWS]
        for expected in [_n("expects {nodes}", "expect {nodes}", len(own), nodes=_nodes(nodes))]
    ]


def _members(agents: list[Agent]) -> str:
    first = agents[0]
    if len(agents) == 1:
        name = _("launcher") if first.node_rank is None else _name(first)
        return f"{name} ({first.task.host}, pid {first.task.pid})"
    numbers = [agent.node_rank for agent in agents if agent.node_rank is not None]
    return _numbered(numbers) if 0 < len(fold(numbers)) < 40 else _nodes(len(agents))
