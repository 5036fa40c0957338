"""A `snapshot` event: what one process was doing at one moment."""

from msgspec import Struct

from pytracer.common.libraries import RUNTIMES
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.events import Fact, Frame, Int

_BUSY_SHARE = 0.1  # of one CPU
_NPU_QUEUE = lazy_pattern(r"c10_npu::Repository::(MakeSureQueueEmpty|Enqueue)")


class Thread(Struct, frozen=True, rename={"holds_gil": "gil"}):
    name: str | None = None
    stack: tuple[Frame, ...] = ()
    holds_gil: bool = False  # in every sample
    moving: bool = False  # its stack differed between samples


class Socket(Struct, frozen=True, array_like=True):
    state: str  # listens, dials or connected
    local: str
    remote: str


class Lock(Struct, frozen=True):
    path: str
    holder: Int = 0  # a pid; 0 if no process on that host holds it, and -1 if that is unknown
    command: str = ""  # of the holder


class Snapshot(Fact, frozen=True, kw_only=True):
    NAME = "snapshot"
    round: Int = 0  # equal for the processes of a host that were read together
    quiet_ns: Int = 0  # how long the job had made no progress, or was watched for
    state: str = ""  # running, sleeping, disk, stopped or zombie
    cpu: float = 0
    runnable: float = 0  # the share of the time that it waited for a CPU
    wakeups: Int = 0
    io_bytes: Int = 0
    idle_cpus: Int = 0
    threads: tuple[Thread, ...] = ()  # the main thread first
    native: tuple[tuple[str, str], ...] = ()  # symbol and library, outermost first
    sockets: tuple[Socket, ...] = ()
    polls: str = ""  # an address that it dials again and again
    lock: Lock | None = None
    file: str = ""
    awaits_child: bool = False
    problem: str = ""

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
    def holds_gil(self) -> bool:
        return bool(self.threads) and self.threads[0].holds_gil

    @property
    def awaits_device(self) -> bool:
        """It stays in the driver, or waits for the thread of torch_npu that calls the driver."""
        there = any(lib.startswith(RUNTIMES) or _NPU_QUEUE.match(at) for at, lib in self.native)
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


def port_of(address: str) -> str:
    return address.rpartition(":")[2]
