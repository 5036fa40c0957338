"""One node's part: checks itself, tells the master, and does what the master asks."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from pytracer.capture.process_facts import describe_process
from pytracer.cluster import local, network, wire
from pytracer.cluster.exchange import DIAL_SECONDS
from pytracer.cluster.joining import join
from pytracer.cluster.master import Patience
from pytracer.cluster.npu_links import npu_links
from pytracer.cluster.plan import Plan, plan_of, split_settings
from pytracer.cluster.rules import own_settings
from pytracer.cluster.trials import Ranks
from pytracer.cluster.wire import Address, Hello
from pytracer.common.checks import Result
from pytracer.common.libraries import LIBRARIES
from pytracer.common.redaction import redact_command
from pytracer.probe.background import in_background
from pytracer.probe.devices import read_devices

_BACKEND_OF_TOOL = {"nvidia-smi": "nccl", "npu-smi": "hccl"}
_MOST_CPU_RANKS = 2
_LONGEST_SILENCE_SECONDS = 3600  # the master may be examining other nodes


def check_cluster(command: Sequence[str], python: str, patience: Patience) -> Iterator[Result]:
    settings, command = split_settings(command)
    environment = {**os.environ, **settings}
    plan = plan_of(command, environment)
    reach = plan.address if plan.nodes > 1 else "127.0.0.1"
    with contextlib.closing(Ranks(python, environment)) as ranks, network.listen(reach) as probe:
        joining = in_background(partial(join, plan, patience))
        hello = _look_around(command, environment, plan, ranks)
        hello.probe_port = probe.getsockname()[1]
        in_background(partial(_greet, probe, hello.token))
        yield from hello.results
        joined = joining.result()
        yield from joined.results
        if joined.line is None:
            yield Result("collectives", "not checked", "the nodes did not meet")
            return
        hello.results += joined.results
        hello.is_master, hello.misses_port = joined.is_master, joined.misses_port
        hello.routed = network.with_interface(joined.line.getsockname()[0])
        hello.free_port = network.free_port(reach)
        try:
            with joined.line as line:
                wire.send(line, hello)
                told = _obey(line, reach, ranks, patience.seconds(ranks.backend))
            said = {replace(own, text=f"on {hello.host}: {own.text}") for own in hello.results}
            yield from (result for result in told if result not in said)
        except OSError as error:
            text = f"the master stopped answering: {wire.reason(error)}"
            yield Result("meeting", "FAILED", text, "Read the master's output.")


def _look_around(
    command: Sequence[str], environment: Mapping[str, str], plan: Plan, ranks: Ranks
) -> Hello:
    reports, host = read_devices(), os.uname().nodename
    ranks.survey()
    backend = ranks.backend
    description = describe_process(ranks.pid, environment)
    description["command"] = redact_command(
        command or ["torchrun"]
    )  # most launchers fork as it does
    count = plan.per_node or ranks.devices or 1
    count = min(count, ranks.devices or _MOST_CPU_RANKS)
    results = [
        _torch(ranks, description["versions"], plan),
        *own_settings(host, plan, description),
        local.shared_memory(count),
        *local.hang_up(command, environment),
        *local.interfaces(backend, environment),
    ]
    for report in reports:
        results += local.cards(report, _BACKEND_OF_TOOL[report["tool"]], plan.per_node, environment)
    cards, tls = list[str](), list[str]()
    if backend in LIBRARIES:
        cards = local.visible_cards(backend, ranks.devices, environment)[:count]
        if not reports:
            results.append(Result("cards", "not checked", "there is no nvidia-smi or npu-smi"))
    if backend == "hccl":
        links, tls = npu_links(cards, plan.nodes)
        results += [links, *local.hccl_ports(environment)]
    libraries = {own: network.chosen_by(own, environment) for own in (backend or "gloo", "gloo")}
    return Hello(
        host=host,
        plan=plan,
        description=description,
        results=results,
        backend=backend,
        ranks=count,
        cards=cards,
        tls=tls,
        routed=Address("", ""),
        chosen={library: address for library, address in libraries.items() if address},
        probe_port=0,
        free_port=0,
        token=os.urandom(8).hex(),
    )


def _torch(ranks: Ranks, versions: Mapping[str, str], plan: Plan) -> Result:
    if "No module named 'torch'" in ranks.problem:
        return Result("torch", "not checked", "this Python has no torch", "Give --python PATH.")
    if ranks.problem:
        return Result("torch", "FAILED", f"torch does not load: {ranks.problem}")
    seen = f"{ranks.devices} devices" if ranks.devices else "no device"
    text = f"torch {versions.get('torch', '')} sees {seen}, so {ranks.backend} is tried"
    if 0 < ranks.devices < plan.per_node:
        fix = "Start one rank for each card."
        return Result("torch", "FAILED", f"torch sees {seen} for {plan.per_node} ranks", fix)
    return Result("torch", "ok", text)


def _greet(probe: socket.socket, token: str) -> None:
    while True:
        with probe.accept()[0] as caller, contextlib.suppress(OSError):
            caller.sendall(token.encode())


def _obey(line: socket.socket, reach: str, ranks: Ranks, seconds: float) -> list[Result]:
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # for a master that vanishes
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 3)
    while True:
        order: wire.Order = wire.receive(line, wire.Order, _LONGEST_SILENCE_SECONDS)
        if isinstance(order, wire.Finish):
            return order.results
        reply = wire.Reply(0)
        if isinstance(order, wire.Dial):
            with ThreadPoolExecutor(len(order.targets) or 1) as pool:
                reply.dialled = list(pool.map(_dial, order.targets))
        elif sum(len(part.devices) for part in order.parts) <= (ranks.devices or _MOST_CPU_RANKS):
            reply.standings = ranks.attempt(order, seconds)
        reply.free_port = network.free_port(reach)
        wire.send(line, reply)


def _dial(target: wire.Target) -> str:
    try:
        ip = str(ipaddress.ip_address(target.ip))
        wire.call(ip, target.port, target.token.encode(), DIAL_SECONDS / 2).close()
    except OSError as error:
        return wire.reason(error)
    except ValueError:
        return "that is no address"
    return ""
