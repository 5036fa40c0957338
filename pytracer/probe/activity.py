"""What the kernel says a process is doing: its state, its use of a CPU, and its sockets."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pytracer.capture.polling import note_path
from pytracer.probe.locks import open_files

_STATES = {"R": "running", "D": "disk", "T": "stopped", "t": "stopped", "Z": "zombie"}
_SOCKET_STATES = {"LISTEN": "listens", "SYN_SENT": "dials", "ESTABLISHED": "connected"}
_MOST_SOCKETS = 512
# A pause makes these calls fail with EINTR. The threads named below are known to try again.
_INTERRUPTIBLE = re.compile(r"ep_poll|epoll|sigtimedwait|sem|io_getevents|read_events|wait_woken")
_RETRYING_THREADS = ("gloo_tcp_loop", "pt_tcpstore")


@dataclass(frozen=True, slots=True)
class Counters:
    at: float
    state: str
    cpu_seconds: float
    runnable_seconds: float
    wakeups: int
    io_bytes: int

    @classmethod
    def of(cls, process: psutil.Process) -> Counters:
        pid, times = process.pid, process.cpu_times()
        waits = _read(pid, "schedstat").split()
        return cls(
            time.monotonic(),
            _STATES.get(_read(pid, "stat").rpartition(")")[2][1:2], "sleeping"),
            times.user + times.system + times.children_user + times.children_system,
            int(waits[1]) / 1e9 if waits else 0,
            process.num_ctx_switches().voluntary,
            sum(map(int, re.findall(r"[rw]char: (\d+)", _read(pid, "io")))),
        )

    def since(self, earlier: Counters) -> dict[str, Any]:
        seconds = max(self.at - earlier.at, 1e-3)
        passing = self.state in ("disk", "stopped") and self.state != earlier.state
        return {
            "state": "sleeping" if passing else self.state,
            "cpu": round((self.cpu_seconds - earlier.cpu_seconds) / seconds, 2),
            "runnable": round((self.runnable_seconds - earlier.runnable_seconds) / seconds, 2),
            "wakeups": self.wakeups - earlier.wakeups,
            "io_bytes": self.io_bytes - earlier.io_bytes,
        }


def sockets_of(process: psutil.Process) -> list[list[str]]:
    rows = [
        [_SOCKET_STATES[socket.status], _address(socket.laddr), _address(socket.raddr)]
        for socket in _connections(process)
        if socket.status in _SOCKET_STATES
    ]
    return sorted(rows, reverse=True)[:_MOST_SOCKETS]


def _connections(process: psutil.Process) -> list[Any]:
    try:
        # psutil 6 renamed it.
        return list((getattr(process, "net_connections", None) or process.connections)("tcp"))
    except (psutil.Error, OSError):
        return []


def polled_peer(pid: int, spools: Sequence[Path]) -> str:
    """The address that a traced process keeps dialling, unless it has stopped doing so."""
    for path in (Path(note_path(str(spool), pid)) for spool in spools):
        with contextlib.suppress(OSError, ValueError):
            peer, gap = path.read_text().split()
            if time.time() - path.stat().st_mtime < 2 * float(gap) + 2:
                return peer
    return ""


def file_in_use(process: psutil.Process) -> str:
    """The file, device or peer that the main thread's system call is blocked on."""
    pid = process.pid
    call = _read(pid, "syscall").split()
    if len(call) < 7 or re.search("futex|sleep|poll|select|do_wait|pause", _read(pid, "wchan")):
        return ""
    path = open_files(pid).get(descriptor := int(call[1], 16), "")
    if path.startswith("socket:"):
        return next((_address(s.raddr) for s in _connections(process) if s.fd == descriptor), "")
    return path if path.startswith("/") else ""


def awaits_child(pid: int) -> bool:
    """As in os.system and os.waitpid, which leave no Python frame to say so."""
    return _read(pid, "wchan") == "do_wait"


def can_be_paused(pid: int) -> bool:
    """Whether no thread waits in a call that a pause would make fail."""
    with contextlib.suppress(OSError):
        threads = [f"task/{path.name}" for path in Path(f"/proc/{pid}/task").iterdir()]
        return all(
            _read(pid, f"{thread}/comm").startswith(_RETRYING_THREADS)
            for thread in threads
            if _INTERRUPTIBLE.search(_read(pid, f"{thread}/wchan"))
        )
    return False


def _address(address: Any) -> str:
    if not address:
        return ""
    host = address.ip.removeprefix("::ffff:")
    return f"[{host}]:{address.port}" if ":" in host else f"{host}:{address.port}"


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""
