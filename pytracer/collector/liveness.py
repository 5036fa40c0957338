"""Whether a process still exists."""

from __future__ import annotations

import contextlib
import os
import select
import time
from dataclasses import dataclass

_STATE, _THREADS, _START_TICKS, _EXIT_STATUS = 0, 17, 19, 49


@dataclass(frozen=True, slots=True)
class Status:
    alive: bool
    wait_status: int = 0  # of a zombie; 0 also when the kernel does not say


class ExitWatch:
    """Far cheaper than /proc, on kernels that have pidfds."""

    def __init__(self, pid: int):
        self._poll, self.descriptor = select.poll(), -1
        with contextlib.suppress(OSError, AttributeError):
            self.descriptor = os.pidfd_open(pid)
            self._poll.register(self.descriptor, select.POLLIN)

    def surely_runs(self) -> bool:
        return self.descriptor >= 0 and not self._poll.poll(0)

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1


def process_status(pid: int, started_by_ns: int) -> Status:
    """A process with this pid that started after `started_by_ns` is another one."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return Status(alive=_answers_signals(pid))
    except OSError:
        return Status(alive=True)
    if len(fields) <= _START_TICKS:
        return Status(alive=False)
    if fields[_STATE] in b"ZX" and int(fields[_THREADS]) <= 1:
        return Status(False, int(fields[_EXIT_STATUS]) if len(fields) > _EXIT_STATUS else 0)
    if not started_by_ns:
        return Status(alive=True)
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    started = booted + int(fields[_START_TICKS]) / os.sysconf("SC_CLK_TCK")
    return Status(alive=started < started_by_ns / 1e9 + 60)


def exit_report(wait_status: int, by: str) -> dict[str, object]:
    """The data of an `exit` event."""
    code = os.waitstatus_to_exitcode(wait_status)
    return {"how": "signal" if code < 0 else "exit", "code": abs(code), "by": by}


def _answers_signals(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
