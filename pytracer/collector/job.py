"""The command that `pytracer run` starts: its environment, signals and exit."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from pytracer.errors import PytracerError
from pytracer.installation import library_path

_PASSED_ON = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class CannotStart(PytracerError):
    def __init__(self, command: str, error: OSError):
        super().__init__(f"cannot run {command}: {error.strerror}")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does


def traced_environment(directory: Path, spool_key: str) -> dict[str, str]:
    library = library_path()
    if " " in library or ":" in library:
        raise OSError(
            f"LD_PRELOAD cannot name {library}; install pytracer on a path without spaces"
        )
    others = os.environ.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    return {
        **os.environ,
        # Last, since sanitizers and allocators insist on being first.
        "LD_PRELOAD": ":".join([*(path for path in others if path and path != library), library]),
        "PYTRACER_DIR": str(directory),
        "PYTRACER_SPOOL": spool_key,
        "PYTRACER_PYTHON": sys.executable,
    }


class JobProcess:
    def __init__(self, command: Sequence[str], environment: dict[str, str] | None):
        self.signalled = False  # the user or the scheduler asked it to stop
        self._early_signals: list[int] = []
        self._child: subprocess.Popen[bytes] | None = None
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup must reach the job
                signal.signal(number, self._pass_on)
        try:
            self._child = child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise CannotStart(command[0], error) from None
        self.pid = child.pid
        for early in self._early_signals:
            child.send_signal(early)

    def has_ended(self) -> bool:
        return self._has_ended(os.WNOHANG)

    def await_end(self) -> None:
        self._has_ended(0)

    def _has_ended(self, flags: int) -> bool:
        """Does not reap it, so that the collector can still read how it ended."""
        try:
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | flags) is not None
        except ChildProcessError:
            return True

    def wait(self) -> int:
        assert self._child
        return self._child.wait()

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        self.signalled = True
        if self._child is None:
            self._early_signals.append(number)
        elif not (number in _FROM_KEYBOARD and _owns_terminal()):
            self._child.send_signal(number)


def _owns_terminal() -> bool:
    """Then the keyboard has signalled the job too, and a second Ctrl-C would skip its clean-up."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_like(returncode: int) -> int:
    """Ends this process as the job ended: by its signal, or by returning its status."""
    if returncode >= 0:
        return returncode
    set_dumpable = 4  # our core file would overwrite the job's
    ctypes.CDLL(None).prctl(set_dumpable, 0, 0, 0, 0)
    sys.stderr.flush()
    with contextlib.suppress(OSError):
        signal.signal(-returncode, signal.SIG_DFL)
    os.kill(os.getpid(), -returncode)
    return 128 - returncode
