"""Who is at a rendezvous: torchrun's agents, or ranks inside init_process_group."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from pytracer.analysis.model.processes.tree import Task
from pytracer.analysis.model.state import SECOND
from pytracer.common.launchers import is_elastic_launcher, option
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.events import Launch
from pytracer.trace.snapshot import port_of

LONG_WAIT_NS = 5 * SECOND
_JOINED = lazy_pattern(r"(\d+)/\d+ clients joined")


class Participant(Struct, frozen=True):
    task: Task
    endpoint: str
    waited_ns: int
    error: str = ""

    @property
    def port(self) -> str:
        return port_of(self.endpoint)

    @property
    def listens(self) -> bool:
        snapshots = self.task.snapshots[-1:]
        own = (port_of(s.local) for last in snapshots for s in last.sockets_that("listens"))
        return self.port in own or bool(_JOINED.search(self.error))

    @property
    def found_port_taken(self) -> bool:
        return bool(re.search(r"EADDRINUSE|[Aa]ddress already in use", self.error))

    @property
    def dials(self) -> bool:
        """It is seen to have no connection to the store."""
        if self.found_port_taken or self.listens or ":" not in self.endpoint:
            return False
        return any(
            all(port_of(peer.remote) != self.port for peer in last.sockets_that("connected"))
            for last in self.task.snapshots[-1:]
        )


class Agent(Participant, frozen=True):
    backend: str = "static"
    id: str = ""
    nodes: int = 1
    per_node: int = 0
    node_rank: int | None = None

    def ranks_of(self, node_rank: int) -> range:
        return range(node_rank * self.per_node, (node_rank + 1) * self.per_node)


def waiting_agent(task: Task) -> Agent | None:
    """The launcher, if it never got through its rendezvous."""
    if not (events := task.all(Launch)):
        return _from_snapshot(task)
    first, last = events[0], events[-1]
    if last.state == "ended":
        return None
    began = next((event for event in reversed(events) if event.state == "began"), last)
    waited_ns = task.process.last_seen_ns - began.time_ns
    settings = first.backend, first.id, first.nodes, first.per_node, first.node_rank
    return Agent(task, _with_port(first.endpoint), waited_ns, last.text, *settings)


def nobody_else_came(present: Sequence[Participant]) -> bool:
    """Whether the store itself shows it. A missing trace does not: it may be on another disk."""
    for host in (one for one in present if one.listens):
        invited = [one for one in present if one.port == host.port]
        if joined := _JOINED.search(host.error):
            return int(joined[1]) <= len(invited)
        known = {
            port_of(socket.local)
            for one in invited
            for snapshot in one.task.snapshots[-1:]
            for socket in snapshot.sockets
        }
        clients = host.task.snapshots[-1].sockets_that("connected")
        return all(port_of(c.remote) in known for c in clients if port_of(c.local) == host.port)
    return False


def _from_snapshot(task: Task) -> Agent | None:
    snapshot = task.snapshot
    if not (snapshot and is_elastic_launcher(task.command)):
        return None
    if not any("/elastic/rendezvous/" in frame.file for frame in snapshot.stack):
        return None

    def setting(name: str, default: str) -> str:
        return option(task.command, name) or task.environment.get(f"PET_{name.upper()}", default)

    def number(name: str, default: str) -> int:
        text = setting(name, default).partition(":")[0]
        return int(text) if text.isdecimal() else 0

    backend = setting("rdzv_backend", "static")
    master = f"{setting('master_addr', '127.0.0.1')}:{setting('master_port', '29500')}"
    return Agent(
        task,
        _with_port(setting("rdzv_endpoint", master)),
        snapshot.time_ns - task.process.header.started_ns,
        backend=backend,
        id=setting("rdzv_id", "none"),
        nodes=number("nnodes", "1"),
        per_node=number("nproc_per_node", "1"),
        node_rank=number("node_rank", "0") if backend == "static" else None,
    )


def _with_port(endpoint: str) -> str:
    return endpoint if re.search(r":\d+$", endpoint) else f"{endpoint or 'localhost'}:29400"
