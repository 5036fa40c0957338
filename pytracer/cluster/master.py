"""The order of the checks that need all nodes, from cheap to costly. It runs on the master."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytracer.cluster import exchange, wire
from pytracer.cluster.collectives import Collectives
from pytracer.cluster.hub import Node, NodeLost, admit
from pytracer.cluster.plan import Plan
from pytracer.common.checks import Result

_MOST_RESULTS, _LONGEST_TEXT = 100, 600


@dataclass(frozen=True)
class Patience:
    for_nodes: float
    for_collective: float | None

    def seconds(self, backend: str) -> float:
        """Setting up a communicator of eight cards can take 20 s."""
        return self.for_collective or (10 if backend == "gloo" else 45)


def lead(listeners: Sequence[socket.socket], plan: Plan, patience: Patience) -> None:
    nodes = admit(listeners, plan.nodes, patience.for_nodes)
    for listener in listeners:
        listener.close()
    results: list[Result] = []
    try:
        results.extend(_checks(nodes, plan, patience))
    except NodeLost as error:
        results.append(Result("meeting", "FAILED", str(error), "Read that node's output."))
    finally:
        finish = wire.Finish(_within_bounds(results))
        for node in nodes:
            with contextlib.suppress(OSError), node.line:
                wire.send(node.line, finish)


def _checks(nodes: Sequence[Node], plan: Plan, patience: Patience) -> Iterator[Result]:
    reached: list[Result] = []
    if plan.nodes > 1 or nodes[1:]:
        yield from exchange.troubles_of(nodes) if nodes[1:] else ()
        yield from exchange.meeting(nodes, plan, patience.for_nodes)
        reached += exchange.reachability(nodes) if nodes[1:] else ()
    backends = {node.hello.backend for node in nodes}
    if len(backends) != 1 or "" in backends or not all(node.hello.ranks for node in nodes):
        yield from reached
        yield Result("collectives", "not checked", "not every node has torch and the same devices")
        return
    tried: list[Result] = []
    try:
        is_open = all(result.name != "firewall" for result in reached)
        tried.extend(Collectives(nodes, patience.seconds(*backends)).results(across=is_open))
    finally:
        # gloo connects in one direction only, so an address that cannot be reached may do no harm.
        works = any((own.name, own.state) == ("all nodes", "ok") for own in tried)
        yield from (replace(r, state="note") if works and r.state != "ok" else r for r in reached)
        yield from tried


def _within_bounds(results: list[Result]) -> list[Result]:
    if len(results) > _MOST_RESULTS:
        results = sorted(results, key=lambda result: result.state != "FAILED")[:_MOST_RESULTS]
    return [replace(r, text=r.text[:_LONGEST_TEXT], fix=r.fix[:_LONGEST_TEXT]) for r in results]
