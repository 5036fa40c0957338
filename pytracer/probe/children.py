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
from concurrent.futures import wait
from dataclasses import dataclass
from typing import IO

from pytracer.probe.background import in_background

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
        child = _start(command, subprocess.DEVNULL, output)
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


class Resident:
    """A helper that stays, and answers each line with a line. It must leave when its input ends."""

    def __init__(self, command: Sequence[str]):
        """Raises OSError if it cannot start."""
        self._child = _start(command, subprocess.PIPE, subprocess.PIPE)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def ask(self, question: str, seconds: float) -> str | None:
        """None if it failed or timed out, which ends it. `end_all` ends it only while it works."""
        _running.add(self._child.pid)
        answer = in_background(lambda: self._exchange(question))
        has_answered = wait([answer], seconds).done and not answer.exception()
        _running.discard(self._child.pid)
        if has_answered and answer.result().endswith(b"\n"):
            return answer.result().decode(errors="replace")
        self.end()
        return None

    def end(self) -> None:
        if self.is_alive:
            _kill(self._child.pid)
        in_background(self._reap)

    def _exchange(self, question: str) -> bytes:
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(f"{question}\n".encode())
        self._child.stdin.flush()
        return self._child.stdout.readline()

    def _reap(self) -> None:
        with self._child:  # closes the pipes too
            pass


def _start(command: Sequence[str], stdin: int, stdout: int | IO[bytes]) -> subprocess.Popen[bytes]:
    # In its own session, so that Ctrl-C does not hit it while it has a process paused.
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        env=untraced_environment(),
        cwd="/",
        start_new_session=True,
    )


def end_all() -> None:
    for pid in list(_running):
        _kill(pid)


def _kill(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
