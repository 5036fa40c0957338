"""The command that `pytracer run` starts: its environment, signals and exit."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytracer.capture.process_facts import initial_environment
from pytracer.collector.signal_relay import SignalRelay
from pytracer.common.errors import PytracerError
from pytracer.common.installation import library_path

_SET_PARENT_DEATH_SIGNAL, _SET_DUMPABLE = 1, 4


class CannotStart(PytracerError):
    def __init__(self, command: str, error: OSError):
        super().__init__(f"cannot run {command}: {error.strerror}")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does


def given_environment() -> dict[str, str]:
    """In the C locale, Python adds LC_CTYPE to its own."""
    coerced = "LC_CTYPE" not in initial_environment(os.getpid())
    return {
        name: value for name, value in os.environ.items() if not (coerced and name == "LC_CTYPE")
    }


def traced_environment(directory: Path, spool_key: str) -> dict[str, str]:
    library = library_path()
    if " " in library or ":" in library:
        raise OSError(
            f"LD_PRELOAD cannot name {library}; install pytracer on a path without spaces"
        )
    others = os.environ.get("LD_PRELOAD", "").replace(" ", ":").split(":")
    return {
        **given_environment(),
        # Last, since sanitizers and allocators insist on being first.
        "LD_PRELOAD": ":".join([*(path for path in others if path and path != library), library]),
        "PYTRACER_DIR": str(directory),
        "PYTRACER_SPOOL": spool_key,
        "PYTRACER_PYTHON": sys.executable,
    }


class JobProcess:
    def __init__(self, command: Sequence[str], environment: dict[str, str]):
        """For the main thread, while it is the only one."""
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it loses the status
        self.signals = SignalRelay()
        prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

        def become_job() -> None:
            prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL.value, 0, 0, 0)  # it cannot be passed on
            if os.getppid() != parent:
                os._exit(1)
            signal.signal(signal.SIGCHLD, on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, self.signals.earlier_mask)

        def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(words, env=environment, close_fds=False, preexec_fn=become_job)

        try:
            try:
                self._child = start(command)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                # A script without `#!`, which a shell would run itself.
                self._child = start(
                    ["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]]
                )
        except OSError as error:
            self.signals.close()
            raise CannotStart(command[0], error) from None
        self.pid = self._child.pid
        self.signals.start(self.pid)

    def __enter__(self) -> JobProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.signals.close()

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
        return self._child.wait()


def exit_like(returncode: int) -> int:
    """Ends this process as the job ended: by its signal, or by returning its status."""
    if returncode >= 0:
        return returncode
    ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)  # our core file would overwrite the job's
    with contextlib.suppress(OSError):
        signal.signal(-returncode, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
    signal.raise_signal(-returncode)
    return 128 - returncode
