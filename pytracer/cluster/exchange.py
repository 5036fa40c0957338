"""What shows once the nodes have met: who came, what differs, and which addresses answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytracer.cluster.hub import Node, command
from pytracer.cluster.network import is_loopback, variable_of
from pytracer.cluster.plan import Plan
from pytracer.cluster.rules import agreement
from pytracer.cluster.wire import Address, Dial, Order, Target
from pytracer.common.checks import Result
from pytracer.common.ranges import fold

DIAL_SECONDS = 3


def hosts(nodes: Sequence[Node]) -> str:
    names = list(dict.fromkeys(node.host for node in nodes))
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")


def troubles_of(nodes: Sequence[Node]) -> Iterator[Result]:
    """What the nodes' own checks found, so that one log shows it all."""
    alike: dict[Result, list[Node]] = defaultdict(list)
    for node in nodes:
        for result in (own for own in node.hello.results if own.state != "ok"):
            alike[result].append(node)
    for result, own in alike.items():
        yield Result(result.name, result.state, f"on {hosts(own)}: {result.text}", result.fix)


def meeting(nodes: Sequence[Node], plan: Plan, waited: float) -> Iterator[Result]:
    expected = max([plan.nodes, *(node.hello.plan.nodes for node in nodes)])
    if len(nodes) >= expected:
        yield Result("meeting", "ok", f"all {len(nodes)} nodes met at {plan.endpoint}")
    else:
        absent = sorted(set(range(expected)) - {node.hello.plan.node_rank for node in nodes})
        which = "" if plan.node_rank is None else f"; node {fold(absent)[:80]} did not"
        text = f"{len(nodes)} of {expected} nodes came to {plan.endpoint} in {waited:g} s{which}"
        fix = "Check that each was started, with this address and port; its own output says more."
        if is_loopback(plan.address):
            fix = "Set the master's address to one that every node can reach; loopback is not one."
        yield Result("meeting", "FAILED", text, fix)
    is_taken = any((r.name, r.state) == ("ports", "FAILED") for n in nodes for r in n.hello.results)
    if not is_taken and (blocked := [node for node in nodes if node.hello.misses_port]):
        text = f"{hosts(blocked)} cannot reach port {plan.port} of the master, but only others"
        yield Result("ports", "FAILED", text, "Open it in the firewall, or choose another port.")
    found = list(agreement([node.hello for node in nodes])) if nodes[1:] else []
    master = next((node for node in nodes if node.hello.is_master), None)
    is_apart = len({node.host for node in nodes}) > 1 or len(nodes) < expected
    if plan.node_rank and master and is_apart and all(own.state != "FAILED" for own in found):
        text = f"{plan.address} is {master.host}, which is node {plan.node_rank}, not node 0"
        yield Result("rendezvous", "FAILED", text, "Node 0 hosts the store: give its address.")
    yield from found
    yield from _alike(nodes)


def _alike(nodes: Sequence[Node]) -> Iterator[Result]:
    with_tls = [node for node in nodes if "1" in node.hello.tls]
    if with_tls and (without := [node for node in nodes if "0" in node.hello.tls]):
        text = f"TLS is on for NPUs of {hosts(with_tls)}, and off for some of {hosts(without)}"
        fix = "Set it alike on every chip: hccn_tool -i N -tls -s enable 0"
        yield Result("NPU links", "FAILED", text, fix)
    on_cpu = [node for node in nodes if node.hello.backend == "gloo"]
    if on_cpu and any(node.hello.backend not in ("", "gloo") for node in nodes):
        text = f"torch sees no device on {hosts(on_cpu)}, but does on the others"
        yield Result("cards", "FAILED", text, "Check its driver, and its container's devices.")


def reachability(nodes: Sequence[Node]) -> Iterator[Result]:
    """Each node dials every address that its two neighbours would give out."""
    asked: dict[Node, list[tuple[Node, Address]]] = {}
    for index, node in enumerate(nodes):
        neighbours = dict.fromkeys([nodes[index - 1], nodes[(index + 1) % len(nodes)]])
        asked[node] = [(own, address) for own in neighbours for address in _addresses(own)]
    orders: dict[Node, Order] = {
        node: Dial([Target(at.ip, own.hello.probe_port, own.hello.token) for own, at in targets])
        for node, targets in asked.items()
    }
    missed = {
        target: (node, why)
        for node, reply in command(orders, DIAL_SECONDS).items()
        for target, why in zip(asked[node], reply.dialled, strict=True)
        if why
    }
    found = [result for node in nodes for result in _unreached(node, missed)]
    yield from found or [Result("interface", "ok", "the addresses that libraries choose answer")]


def _addresses(node: Node) -> list[Address]:
    return list(dict.fromkeys([node.hello.routed, *node.hello.chosen.values()]))[:8]


def _unreached(
    node: Node, missed: dict[tuple[Node, Address], tuple[Node, str]]
) -> Iterator[Result]:
    hello, routed = node.hello, node.hello.routed
    if (node, routed) in missed:
        caller, why = missed[node, routed]
        where = f"port {hello.probe_port} of {node.host} ({routed.ip})"
        text = f"{caller.host} cannot reach {where}: {why}"
        fix = "Collectives use ports at random: allow all TCP between the nodes."
        yield Result("firewall", "FAILED", text, fix)
        return
    for library, own in hello.chosen.items():
        if (node, own) in missed:
            caller, why = missed[node, own]
            text = f"{library} on {node.host} would use {own.interface} ({own.ip}), which "
            text += f"{caller.host} cannot reach: {why}"
            fix = f"On {node.host}, set {variable_of(library)}={routed.interface}"
            yield Result("interface", "FAILED" if library == hello.backend else "note", text, fix)
