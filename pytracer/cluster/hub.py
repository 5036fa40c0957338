"""The master's side: lets the nodes in, and gives them orders."""

from __future__ import annotations

import contextlib
import select
import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import msgspec

from pytracer.cluster import wire
from pytracer.cluster.network import is_loopback, with_interface
from pytracer.cluster.plan import MOST_NODES
from pytracer.cluster.trials import IMPORT_SECONDS
from pytracer.cluster.wire import Hello, Order, Reply
from pytracer.probe.background import in_background
from pytracer.trace.events import Description

_SLACK_SECONDS = 20


class NodeLost(Exception):
    """The message names it."""


@dataclass(eq=False)
class Node:
    line: socket.socket
    hello: Hello

    @property
    def host(self) -> str:
        return self.hello.host


def admit(listeners: Sequence[socket.socket], expected: int, seconds: float) -> list[Node]:
    """In the order of their node ranks. One that is still loading torch gets more time."""
    deadline, arrivals = time.monotonic() + seconds, list[Future[Node]]()
    nodes: list[Node] = []
    while len(nodes) < expected and (time.monotonic() < deadline or arrivals):
        is_open = time.monotonic() < deadline and len(arrivals) < MOST_NODES
        for listener in select.select(listeners if is_open else [], [], [], 0.05)[0]:
            with contextlib.suppress(OSError):
                arrivals.append(in_background(partial(_welcome, listener.accept()[0])))
        for arrival in [own for own in arrivals if own.done()]:
            arrivals.remove(arrival)
            if not arrival.exception():
                nodes.append(arrival.result())
                expected = min(max(expected, nodes[-1].hello.plan.nodes), MOST_NODES)
    # The master's name may stand for loopback on the master alone.
    outward = (own.line.getsockname()[0] for own in nodes if not own.hello.is_master)
    if ip := next((own for own in outward if not is_loopback(own)), None):
        for node in (own for own in nodes if own.hello.is_master):
            node.hello.routed = with_interface(ip)
    return sorted(nodes, key=lambda node: (node.hello.plan.node_rank or 0, node.host))


def command(orders: Mapping[Node, Order], seconds: float) -> dict[Node, Reply]:
    replies: dict[Node, Reply] = {}
    deadline = time.monotonic() + seconds + _SLACK_SECONDS
    try:
        for node, order in orders.items():
            wire.send(node.line, order)
        for node, order in orders.items():
            reply: Reply = wire.receive(node.line, Reply, deadline - time.monotonic())
            if not _answers(reply, order):
                raise OSError("a reply that does not fit the question")
            replies[node], node.hello.free_port = reply, reply.free_port
    except OSError as error:
        raise NodeLost(f"{node.host} stopped answering: {wire.reason(error)}") from None
    return replies


def _answers(reply: Reply, order: Order) -> bool:
    if isinstance(order, wire.Try):
        return list(map(len, reply.standings)) == [len(part.devices) for part in order.parts]
    return isinstance(order, wire.Dial) and len(reply.dialled) == len(order.targets)


def _welcome(line: socket.socket) -> Node:
    try:
        line.sendall(wire.GREETING)
        hello: Hello = wire.receive(line, Hello, IMPORT_SECONDS + 3 * _SLACK_SECONDS)
        msgspec.convert(hello.description, Description)
    except (OSError, msgspec.ValidationError):
        line.close()
        raise
    return Node(line, hello)
