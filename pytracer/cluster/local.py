"""What one node can check by itself, without a collective."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psutil

from pytracer.cluster.network import addresses, chosen_by, variable_of
from pytracer.common.checks import Result, State
from pytracer.common.launchers import mentions_forking_launcher, option
from pytracer.common.libraries import LIBRARIES

_AMPLE_SHARED_MEMORY = 1 << 30
_HCCL_BASE_PORT, _HCCL_PORTS = 60000, 32
_BEYOND_USE = re.compile(r"(?i)alarm|critical|lost|reset|error$|err!")


def shared_memory(ranks: int) -> Result:
    free = shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0
    text = f"/dev/shm has {free / 1e6:,.0f} MB free"
    if free >= _AMPLE_SHARED_MEMORY or ranks < 2:
        return Result("shared memory", "ok", text)
    fix = "For Docker, --shm-size=1g or --ipc=host; on Kubernetes, an emptyDir with medium: Memory."
    return Result("shared memory", "note", f"{text}; ranks or workers may die of SIGBUS", fix)


def hang_up(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Result]:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    ends_with_login = psutil.Process().terminal() and not {"TMUX", "STY"} & environment.keys()
    handles_it = "SIGHUP" in (option(command, "signals_to_handle") or "SIGHUP")
    if under_nohup and ends_with_login and handles_it and mentions_forking_launcher(command):
        text = "torchrun ends its ranks when this terminal closes, even under nohup"
        yield Result("terminal", "note", text, "Start the job in tmux, or with setsid.")


def interfaces(backend: str, environment: Mapping[str, str]) -> Iterator[Result]:
    for library in dict.fromkeys([backend or "gloo", "gloo"]):
        if chosen_by(library, environment) is None:
            by_address = library == "hccl" and environment.get("HCCL_IF_IP")
            name = "HCCL_IF_IP" if by_address else variable_of(library)
            there = ", ".join(f"{own.interface} ({own.ip})" for own in addresses()[:8])
            text = f"{name}={environment.get(name, '')} matches no interface that is up"
            state: State = "FAILED" if library == backend else "note"
            yield Result("interface", state, text, f"Name one of: {there}.")


def hccl_ports(environment: Mapping[str, str]) -> Iterator[Result]:
    base = environment.get("HCCL_IF_BASE_PORT", str(_HCCL_BASE_PORT))
    if "HCCL_HOST_SOCKET_PORT_RANGE" in environment or not re.fullmatch(r"\d{1,5}", base):
        return
    for port in range(int(base), min(int(base) + _HCCL_PORTS, 65536)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
            continue
        fix = "End the program that holds it, or choose another HCCL_IF_BASE_PORT."
        yield Result("ports", "note", f"port {port}, one of HCCL's, is in use", fix)
        return


def visible_cards(backend: str, count: int, environment: Mapping[str, str]) -> list[str]:
    listed = environment.get(LIBRARIES[backend].visible)
    return list(map(str, range(count))) if listed is None else re.findall(r"[\w/-]+", listed)


def cards(
    report: Mapping[str, Any], backend: str, ranks: int, environment: Mapping[str, str]
) -> Iterator[Result]:
    """`report` is that of the vendor's tool."""
    library, devices = LIBRARIES[backend], report.get("devices", ())
    by_name = {own["id"].partition(":")[2]: own for own in devices}
    if report["problem"]:
        yield Result("cards", "note", report["problem"], "Look for a sick card in `dmesg -T`.")
    if not devices:
        return
    listed, kind = visible_cards(backend, len(devices), environment), library.device.upper()
    used = listed[: ranks or None]
    fit = [name for name, own in by_name.items() if own["health"].upper() == "OK"]
    only_fit = f"Use only these: {library.visible}={','.join(fit)}" if fit else "Use another node."
    found = []
    if absent := [name for name in used if name.isdecimal() and name not in by_name]:
        text = f"{library.visible} lists {kind} {absent[0]}, which is not there"
        found.append(Result("cards", "FAILED", text, only_fit))
    if len(set(used)) < max(ranks, len(used), 1):
        text = f"{max(ranks, len(used), 1)} ranks have {len(set(used))} {kind}s between them"
        found.append(Result("cards", "FAILED", text, "Start one rank for each card."))
    for name, own in ((name, by_name[name]) for name in used if name in by_name):
        if name not in fit:
            text = f"the health of {kind} {name} is {own['health']}"
            is_certain = _BEYOND_USE.search(own["health"])
            found.append(Result("cards", "FAILED" if is_certain else "note", text, only_fit))
        if own["pids"]:
            text = f"{kind} {name} is in use by process {own['pids'][0]}"
            found.append(Result("cards", "note", text, "End it, or choose other cards."))
    yield from found or [Result("cards", "ok", f"{len(used)} {kind}s, healthy and idle")]
