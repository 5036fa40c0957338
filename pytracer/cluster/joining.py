"""Finds the master, or becomes it. The master is whichever node owns the job's address."""

from __future__ import annotations

import contextlib
import socket
import time
from dataclasses import dataclass, field
from functools import partial

from pytracer.cluster import wire
from pytracer.cluster.master import Patience, lead
from pytracer.cluster.network import is_own, listen
from pytracer.cluster.plan import Plan
from pytracer.common.checks import Result
from pytracer.probe.background import in_background

_CALL_SECONDS = 1.5


@dataclass
class Joined:
    line: socket.socket | None = None
    is_master: bool = False
    misses_port: bool = False
    results: list[Result] = field(default_factory=list)


def join(plan: Plan, patience: Patience) -> Joined:
    """The next port is a spare, by which the nodes still meet if the job's is taken or blocked."""
    joined, deadline = Joined(), time.monotonic() + patience.for_nodes
    if plan.nodes == 1:
        joined.results += _port_check(plan) if plan.port else ()
        listener = listen("127.0.0.1")
        in_background(partial(lead, [listener], plan, patience))
        joined.line = wire.call(
            "127.0.0.1", listener.getsockname()[1], wire.GREETING, 10 * _CALL_SECONDS
        )
        return joined
    why, spare = "", plan.port + 1 if plan.port < 65535 else plan.port - 1
    while time.monotonic() < deadline:
        if not joined.is_master and is_own(plan.address):
            _try_to_lead(joined, plan, spare, patience)
        try:
            joined.line = _call(plan, plan.port)
            return joined
        except OSError as error:
            why = wire.reason(error)
        with contextlib.suppress(OSError):
            joined.line = _call(plan, spare)
            try:  # the master may have begun to listen only just now
                _call(plan, plan.port).close()
            except OSError:
                joined.misses_port = not joined.is_master
            return joined
        time.sleep(0.3)
    text = f"{plan.endpoint} was not reached in {patience.for_nodes:g} s: {why}"
    fix = "Check that node 0 was started, that this is its address and port, and the firewall."
    joined.results.append(Result("meeting", "FAILED", text, fix))
    return joined


def _call(plan: Plan, port: int) -> socket.socket:
    try:
        return wire.call(plan.address, port, wire.GREETING, _CALL_SECONDS)
    except UnicodeError:
        raise OSError("that is no host name") from None


def _try_to_lead(joined: Joined, plan: Plan, spare: int, patience: Patience) -> None:
    listeners, taken = [], []
    try:
        listeners.append(listen(plan.address, plan.port))
    except OSError as error:
        with contextlib.suppress(OSError), _call(plan, plan.port):
            return  # another doctor on this host leads
        taken.append(_port_taken(plan, error))
    with contextlib.suppress(OSError):
        listeners.append(listen(plan.address, spare))
    joined.results, joined.is_master = taken, bool(listeners)
    if listeners:
        in_background(partial(lead, listeners, plan, patience))


def _port_check(plan: Plan) -> list[Result]:
    try:
        listen(plan.address, plan.port).close()
    except OSError as error:
        return [_port_taken(plan, error)]
    return []


def _port_taken(plan: Plan, error: OSError) -> Result:
    text = f"the master cannot listen on port {plan.port}: {wire.reason(error).partition(' (')[0]}"
    return Result("ports", "FAILED", text, "End the earlier job, or choose another port.")
