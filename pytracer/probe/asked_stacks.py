"""Where ptrace is refused, asks a traced process to write out its own stacks."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any

import psutil

from pytracer.capture.stack_signals import BUSY_SIGNAL, IDLE_SIGNAL, STACKS_FILE

_THREAD = re.compile(r"(?:Current thread|Thread) 0x([0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\x([0-9a-f]{2})|\\u([0-9a-f]{4})")
_POLL_SECONDS = 0.03
_POLLS = 25


def ask_for_stacks(process: psutil.Process, busy: bool, spools: list[Path]) -> list[dict[str, Any]]:
    """The threads, main first, or nothing. Ask one process at a time: they share the file."""
    pid, number = process.pid, BUSY_SIGNAL if busy else IDLE_SIGNAL
    files = [spool / STACKS_FILE for spool in spools if (spool / STACKS_FILE).exists()]
    text = ""
    with contextlib.suppress(OSError):
        if not (files and _catches(pid, number) and _may_have_open(pid, files)):
            return []
        for file in files:
            os.truncate(file, 0)
        receiver = _least_disturbed_thread(pid) if not busy else pid
        if not process.is_running():
            return []
        os.kill(receiver, number)  # given a thread's id, the kernel prefers that thread
        for _ in range(_POLLS):
            time.sleep(_POLL_SECONDS)
            earlier, text = text, "".join(file.read_text(errors="replace") for file in files)
            if text and text == earlier:
                break
    return _threads(text)


def _least_disturbed_thread(pid: int) -> int:
    """A signal cuts a native sleep short, while a wait for a lock goes on unharmed."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            if "futex" in (thread / "wchan").read_text():
                return int(thread.name)
    return pid


def _catches(pid: int, number: int) -> bool:
    """Otherwise the signal would kill it."""
    caught = re.search(r"^SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    return bool(caught and int(caught[1], 16) >> (number - 1) & 1)


def _may_have_open(pid: int, files: list[Path]) -> bool:
    """A process that closed the file may have opened one of its own under the same number."""
    try:
        return any(Path(os.readlink(fd)) in files for fd in Path(f"/proc/{pid}/fd").iterdir())
    except PermissionError:
        return True


def _threads(text: str) -> list[dict[str, Any]]:
    """faulthandler lists the newest thread and the innermost frame first."""
    threads: list[dict[str, Any]] = []
    for line in text.splitlines():
        if thread := _THREAD.match(line):
            threads.insert(0, {"id": int(thread[1], 16), "name": "", "gil": False, "stack": []})
        elif threads and (frame := _FRAME.match(_ESCAPE.sub(_unescaped, line))):
            threads[0]["stack"].insert(0, [frame[1], int(frame[2]), frame[3]])
    return threads


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or escape[2], 16))
