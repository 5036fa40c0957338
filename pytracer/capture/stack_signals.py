"""Lets the collector get this process's stacks where ptrace is restricted or refused."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
from functools import partial
from types import FrameType

STACKS_FILE = "stacks"
IDLE_SIGNAL = signal.SIGRTMIN + 21  # answered from native code, so also while the GIL is held
BUSY_SIGNAL = signal.SIGRTMIN + 22  # answered between bytecodes, where running frames are whole
_SIGNALS = (IDLE_SIGNAL, BUSY_SIGNAL)
_SET_PTRACER = 0x59616D61

_spools: set[str] = set()


def answer_stack_requests(spool: str) -> None:
    """Forked workers inherit this. A signal that the job uses is left to the job."""
    if spool in _spools:
        return
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        if not _spools and any(signal.getsignal(n) != signal.SIG_DFL for n in _SIGNALS):
            return
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        file = os.open(os.path.join(spool, STACKS_FILE), flags, 0o600)
        _spools.add(spool)
        faulthandler.register(IDLE_SIGNAL, file, all_threads=True)
        signal.signal(BUSY_SIGNAL, partial(_write_stack, file, os.fstat(file)))
        signal.siginterrupt(BUSY_SIGNAL, False)


def answer_requests_of_run() -> None:
    """For any Python process under `pytracer run`, also one that never records."""
    key = os.environ.get("PYTRACER_SPOOL", "")
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid").strip("pid:[]")
        for base in ("/dev/shm", "/tmp") if key.isalnum() else ():
            spool = f"{base}/pytracer-{os.geteuid()}-{namespace}-{key}"
            if os.path.isdir(spool) and os.lstat(spool).st_uid == os.geteuid():
                answer_stack_requests(spool)
                _allow_ptrace(key.removeprefix("run").partition("x")[0])
                return


def _allow_ptrace(collector: str) -> None:
    """With Yama's default, only an ancestor may read a process, unless the process names one."""
    with open("/proc/sys/kernel/yama/ptrace_scope") as scope:
        if scope.read().strip() != "1" or not collector.isdecimal():
            return
    with open(f"/proc/{collector}/cmdline", "rb") as command:
        if b"pytracer" not in command.read():
            return
    with contextlib.suppress(ImportError):
        import ctypes

        allow = partial(ctypes.PyDLL(None).prctl, _SET_PTRACER, int(collector), 0, 0, 0)  # type: ignore[arg-type, unused-ignore]
        allow()
        os.register_at_fork(after_in_child=allow)


def _write_stack(file: int, opened: os.stat_result, number: int, frame: FrameType | None) -> None:
    lines = ["Thread 0x0"]
    while frame is not None:
        code = frame.f_code
        lines.append(f'  File "{code.co_filename}", line {frame.f_lineno} in {code.co_name}')
        frame = frame.f_back
    with contextlib.suppress(OSError):
        if os.path.samestat(os.fstat(file), opened):
            os.write(file, "\n".join([*lines, ""]).encode(sys.getfilesystemencoding(), "replace"))
