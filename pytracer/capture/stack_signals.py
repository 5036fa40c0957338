"""Lets the collector get this process's stacks where ptrace is restricted or refused.

Every Python process under `pytracer run` loads this, so it imports only what is built in.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import faulthandler
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

STACKS_FILE = "stacks"
IDLE_SIGNAL: int = _signal.SIGRTMIN + 21  # answered from native code, also while the GIL is held
BUSY_SIGNAL: int = _signal.SIGRTMIN + 22  # answered between bytecodes, where frames are whole
_SET_PTRACER = 0x59616D61

_spools: set[str] = set()


def answer_stack_requests(spool: str) -> None:
    """Forked workers inherit this. A signal that the job uses is left to the job."""
    used = any(_signal.getsignal(n) != _signal.SIG_DFL for n in (IDLE_SIGNAL, BUSY_SIGNAL))
    if spool in _spools or (used and not _spools):
        return
    try:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        file = os.open(os.path.join(spool, STACKS_FILE), flags, 0o600)
        opened = os.fstat(file)
        _spools.add(spool)
        faulthandler.register(IDLE_SIGNAL, file, all_threads=True)
        _signal.signal(BUSY_SIGNAL, lambda _, frame: _write_stack(file, opened, frame))
        _signal.siginterrupt(BUSY_SIGNAL, False)
    except (OSError, ValueError, RuntimeError):
        return


def allow_ptrace(collector: str) -> None:
    """With Yama's default, only an ancestor may read a process, unless the process names one."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope", "rb") as scope:
            if scope.read().strip() != b"1" or not collector.isdecimal():
                return
        with open(f"/proc/{collector}/cmdline", "rb") as command:
            if b"pytracer" not in command.read():
                return
        import ctypes
    except (OSError, ImportError):
        return
    prctl = ctypes.PyDLL(None).prctl  # type: ignore[arg-type, unused-ignore]

    def allow() -> None:
        prctl(_SET_PTRACER, *map(ctypes.c_ulong, (int(collector), 0, 0, 0)))

    allow()
    os.register_at_fork(after_in_child=allow)


def _write_stack(file: int, opened: os.stat_result, frame: FrameType | None) -> None:
    lines = ["Thread 0x0"]
    while frame is not None:
        code = frame.f_code
        lines.append(f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}')
        frame = frame.f_back
    try:
        if os.path.samestat(os.fstat(file), opened):
            os.write(file, "\n".join([*lines, ""]).encode(errors="replace"))
    except OSError:
        return
