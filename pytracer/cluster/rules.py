"""The analyser's own rules, applied to what the nodes say of themselves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytracer.analysis.finding import Finding
from pytracer.analysis.model import Job
from pytracer.analysis.model.processes.rendezvous import waiting_agent
from pytracer.analysis.rules.startup.rendezvous import disagreement
from pytracer.analysis.rules.warnings.config_differences import config_differences
from pytracer.analysis.rules.warnings.environment import environment
from pytracer.cluster.plan import Plan
from pytracer.cluster.wire import Hello
from pytracer.common.checks import Result
from pytracer.trace.process import Event, Header, Process
from pytracer.trace.trace import Trace


def own_settings(host: str, plan: Plan, description: Mapping[str, Any]) -> list[Result]:
    found = environment.check(Job(Trace([_launcher(host, 1, plan, description)])))
    return list(map(_note, found)) or [Result("settings", "ok", "none is known to cause a hang")]


def agreement(nodes: Sequence[Hello]) -> Iterator[Result]:
    launchers = [_launcher(n.host, pid, n.plan, n.description) for pid, n in enumerate(nodes, 1)]
    job = Job(Trace(launchers))
    if reason := disagreement(list(filter(None, map(waiting_agent, job.tree.tasks)))):
        claims = ", ".join(f"{node.host} is node {node.plan.node_rank}" for node in nodes[:8])
        ranked = f" ({claims})" if nodes[0].plan.node_rank is not None else ""
        yield Result("rendezvous", "FAILED", reason.text + ranked, reason.advice)
    differences = list(map(_note, config_differences.check(job)))
    yield from differences or [Result("versions", "ok", "versions and settings agree")]


def _launcher(host: str, pid: int, plan: Plan, description: Mapping[str, Any]) -> Process:
    launch = {name: getattr(plan, name) for name in ("endpoint", "backend", "id", "nodes")}
    launch |= {"state": "began", "per_node": plan.per_node, "node_rank": plan.node_rank}
    events = Event("process", 1, description), Event("launch", 1, launch)
    return Process(host, Header("trace", host, pid), events)


def _note(finding: Finding) -> Result:
    rows = "; ".join(f"{name} is {value} on {hosts}" for name, value, hosts in finding.table)
    return Result("settings", "note", f"{finding.summary} {rows}".strip(), *finding.next_steps[:1])
