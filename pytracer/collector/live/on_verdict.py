"""`--on-verdict`: runs the user's command with a report on its input, and never waits for it."""

from __future__ import annotations

import os
import signal
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from pytracer.probe.background import in_background
from pytracer.probe.children import untraced_environment

_AT_EXIT_SECONDS = 3  # a container ends with `run`, and takes the command with it
_MOST_RUNNING = 16
_MOST_OUTPUT = 1 << 16


class OnVerdict:
    def __init__(self, command: str, directory: Path, say: Callable[[str], None]):
        self._command, self._say = command, say
        self._environment = untraced_environment() | {"PYTRACER_DIR": str(directory)}
        self._running: list[Future[None]] = []
        self._warned = False

    def tell(self, report: bytes) -> None:
        self._running = [own for own in self._running if not own.done()]
        if len(self._running) >= _MOST_RUNNING:
            self._warn(f"{_MOST_RUNNING} earlier ones have not ended")
        else:
            self._running.append(in_background(partial(self._run, report)))

    def close(self) -> None:
        wait(self._running, _AT_EXIT_SECONDS)

    def _run(self, report: bytes) -> None:
        try:
            status, output = self._outcome(report)
        except OSError as error:
            self._warn(str(error))
            return
        if output.strip():
            self._say(f"the --on-verdict command printed:\n{output.rstrip()}")
        if status:
            self._warn(f"it exited with status {status}")

    def _outcome(self, report: bytes) -> tuple[int, str]:
        # Files, since whoever reads the job's output would wait for a command that held its pipe.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(report)
            given.seek(0)
            files = enumerate((given, output, output))
            pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", self._command],
                self._environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd, file in files],
                setpgroup=0,
                setsigmask=(),  # `run` blocks them all
                setsigdef=[signal.SIGPIPE],
            )
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            return status, output.read(_MOST_OUTPUT).decode(errors="replace")

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            self._say(f"the --on-verdict command failed: {why}")
