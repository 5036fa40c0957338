"""Runs a helper program that may hang, without ever hanging with it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass

_running: set[int] = set()  # those that may be killed at any moment


@dataclass(frozen=True, slots=True)
class Answer:
    text: str  # also what it printed before it timed out
    status: int | None  # None if it timed out


def own_module(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", name, *arguments]


def untraced_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}


def ask(command: Sequence[str], seconds: float, expendable: bool = True) -> Answer:
    """Raises OSError if it cannot start. One that is not `expendable` outlasts `end_all`."""
    with tempfile.TemporaryFile() as output:
        # In its own session, so that Ctrl-C does not hit it while it has a process paused.
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=untraced_environment(),
            cwd="/",
            start_new_session=True,
        )
        if expendable:
            _running.add(child.pid)
        # Stuck in a driver it ignores even SIGKILL, so it is reaped on the side.
        reaper = threading.Thread(target=child.wait, daemon=True)
        reaper.start()
        reaper.join(seconds)
        _running.discard(child.pid)
        if (status := child.returncode) is None:
            _kill(child.pid)
        output.seek(0)
        return Answer(output.read().decode(errors="replace"), status)


def end_all() -> None:
    for pid in list(_running):
        _kill(pid)


def _kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
