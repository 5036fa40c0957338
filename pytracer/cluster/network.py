"""This node's addresses: which of them each library would take, and listening on them."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
from collections.abc import Mapping
from pathlib import Path

import psutil

from pytracer.cluster.wire import Address

_LAST_RESORT = ("docker", "lo", "virbr")
_NCCL_FILES = ("/etc/nccl.conf", "~/.nccl.conf")


def addresses() -> list[Address]:
    """Of the interfaces that are up, in the kernel's order, with IPv4 first."""
    order = {name: index for index, name in socket.if_nameindex()}
    is_up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    found = [
        (own.family, order.get(name, 0), Address(name, own.address))
        for name, listed in psutil.net_if_addrs().items()
        for own in listed
        if name in is_up and own.family in (socket.AF_INET, socket.AF_INET6)
        if "%" not in own.address
    ]
    return [address for *_, address in sorted(found, key=lambda row: row[:2])]


def with_interface(ip: str) -> Address:
    ip = ip.removeprefix("::ffff:")
    return next((own for own in addresses() if own.ip == ip), Address("lo", ip))


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_own(host: str) -> bool:
    try:
        address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0][-1]
    except (OSError, UnicodeError):
        return False
    return is_loopback(str(address[0])) or any(own.ip == address[0] for own in addresses())


def listen(master: str, port: int = 0) -> socket.socket:
    """On every interface, as the job will, unless the job stays on loopback."""
    family = socket.AF_INET6 if ":" in master else socket.AF_INET
    where = master if is_loopback(master) else ""
    return socket.create_server((where, port), family=family, backlog=4096)


def free_port(master: str) -> int:
    with listen(master) as probe:
        return int(probe.getsockname()[1])


def variable_of(library: str) -> str:
    return f"{library.upper()}_SOCKET_IFNAME"


def chosen_by(library: str, environment: Mapping[str, str]) -> Address | None:
    """None if its setting matches no interface."""
    known, wanted = addresses(), environment.get(variable_of(library), "")
    if library == "gloo":
        return _of_gloo(known, wanted)
    if library == "hccl":
        if ip := environment.get("HCCL_IF_IP"):
            return next((own for own in known if own.ip == ip), None)
        known.sort(key=lambda own: own.interface)
    else:
        wanted = wanted or _in_nccl_files()
        known.sort(key=lambda own: not (wanted or own.interface.startswith("ib")))
    if not wanted:
        usual = [own for own in known if not own.interface.startswith(_LAST_RESORT)]
        return next(iter(usual or sorted(known, key=lambda own: own.interface == "lo")), None)
    names = tuple(wanted.lstrip("^=").split(","))
    is_exact, excludes = "=" in wanted[:2], wanted.startswith("^")
    listed = (o.interface in names if is_exact else o.interface.startswith(names) for o in known)
    return next((own for own, hit in zip(known, listed, strict=True) if hit != excludes), None)


def _of_gloo(known: list[Address], wanted: str) -> Address | None:
    if wanted:
        return next((own for own in known if own.interface == wanted.partition(",")[0]), None)
    with contextlib.suppress(OSError):
        if is_own(ip := socket.gethostbyname(socket.gethostname())):
            return with_interface(ip)
    return Address("lo", "127.0.0.1")


def _in_nccl_files() -> str:
    value = ""
    for path in _NCCL_FILES:
        with contextlib.suppress(OSError, RuntimeError):
            for line in Path(path).expanduser().read_text(errors="replace").splitlines():
                name, _, setting = line.partition("=")
                value = setting.strip() if name == variable_of("nccl") else value
    return value
