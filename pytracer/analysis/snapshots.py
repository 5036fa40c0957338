"""A `snapshot` event: what one process was doing at one moment."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytracer.trace.process import Event, Frame, frames_from

_BUSY_SHARE = 0.1  # of one CPU
_DEVICE_RUNTIME = re.compile(r"lib(cuda|ascendcl|runtime\.so)")
_NPU_QUEUE = re.compile(r"c10_npu::Repository::(MakeSureQueueEmpty|Enqueue)")


@dataclass(frozen=True, slots=True)
class Thread:
    name: str
    stack: tuple[Frame, ...]
    holds_gil: bool  # in every sample
    moving: bool  # its stack differed between samples


@dataclass(frozen=True, slots=True)
class Socket:
    state: str  # listens, dials or connected
    local: str
    remote: str


@dataclass(frozen=True, slots=True)
class Lock:
    path: str
    holder: int  # a pid, or 0 if no process on that host holds it
    holder_command: str

    @property
    def name(self) -> str:
        return f"the lock {self.path}" if self.path else "a file lock"


@dataclass(frozen=True, slots=True)
class Snapshot:
    time_ns: int
    round: int  # equal for the processes of a host that were read together
    quiet_ns: int  # how long the job had made no progress, or was watched for
    state: str  # running, sleeping, disk, stopped or zombie
    cpu: float
    runnable: float  # the share of the time that it waited for a CPU
    wakeups: int
    io_bytes: int
    idle_cpus: int
    threads: tuple[Thread, ...]  # the main thread first
    native: tuple[tuple[str, str], ...]  # symbol and library, outermost first
    sockets: tuple[Socket, ...]
    polls: str  # an address that it dials again and again
    lock: Lock | None
    file: str
    awaits_child: bool
    problem: str

    @property
    def stack(self) -> tuple[Frame, ...]:
        return self.threads[0].stack if self.threads else ()

    @property
    def busy(self) -> bool:
        return self.cpu + self.runnable >= _BUSY_SHARE

    @property
    def moving(self) -> bool:
        return bool(self.threads) and self.threads[0].moving

    @property
    def awaits_device(self) -> bool:
        """It stays in the driver, or waits for the thread of torch_npu that calls the driver."""
        there = any(_DEVICE_RUNTIME.match(lib) or _NPU_QUEUE.match(at) for at, lib in self.native)
        return there and not self.moving and self.state != "stopped"

    @property
    def may_await_device(self) -> bool:
        """CUDA spins while it waits, so without a native stack that looks like work on one line."""
        return self.awaits_device or (self.busy and not (self.native or self.moving))

    @property
    def importing(self) -> bool:
        """A slow import is no fault."""
        working = self.busy or self.io_bytes > 0 or self.state == "disk"
        return working and any(frame.file.startswith("<frozen importlib") for frame in self.stack)

    def sockets_that(self, state: str) -> list[Socket]:
        return [socket for socket in self.sockets if socket.state == state]


def snapshot_from(event: Event) -> Snapshot:
    data = event.data
    lock = data.get("lock")
    return Snapshot(
        time_ns=event.time_ns,
        round=int(data.get("round", 0)),
        quiet_ns=int(data.get("quiet_ns", 0)),
        state=str(data.get("state", "")),
        cpu=float(data.get("cpu", 0)),
        runnable=float(data.get("runnable", 0)),
        wakeups=int(data.get("wakeups", 0)),
        io_bytes=int(data.get("io_bytes", 0)),
        idle_cpus=int(data.get("idle_cpus", 0)),
        threads=tuple(map(_thread_from, data.get("threads", ()))),
        native=tuple((str(symbol), str(library)) for symbol, library in data.get("native", ())),
        sockets=tuple(Socket(*map(str, row)) for row in data.get("sockets", ())),
        polls=str(data.get("polls", "")),
        lock=_lock_from(lock) if lock else None,
        file=str(data.get("file", "")),
        awaits_child=bool(data.get("awaits_child")),
        problem=str(data.get("problem", "")),
    )


def _lock_from(data: Mapping[str, Any]) -> Lock:
    return Lock(str(data["path"]), int(data.get("holder", 0)), str(data.get("command", "")))


def _thread_from(data: Mapping[str, Any]) -> Thread:
    stack = frames_from(data.get("stack", ()))
    return Thread(str(data.get("name", "")), stack, bool(data.get("gil")), bool(data.get("moving")))


def port_of(address: str) -> str:
    return address.rpartition(":")[2]
