"""The directory in shared memory where a job's processes on this node keep their rings."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pytracer.collector.liveness import process_status

BASES = ("/dev/shm", "/tmp")  # as in csrc/recorder/settings.h
_FIRST_RING_SECONDS = 10  # a process makes its spool, and then its ring


def spool_prefix() -> str:
    try:
        namespace = "".join(filter(str.isdigit, os.readlink("/proc/self/ns/pid")))
    except OSError:
        namespace = ""
    return f"pytracer-{os.geteuid()}-{namespace}-"


class Spool:
    """Whoever holds the directory's lock is its collector."""

    def __init__(self, path: Path, lock: int):
        self.path = path
        self.lock = lock
        self._listed: tuple[list[str], list[Path]] = [], []

    @classmethod
    def claim(cls, path: Path) -> Spool | None:
        try:
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            if os.fstat(lock).st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return cls(path, lock)
        os.close(lock)
        return None

    @classmethod
    def create(cls, key: str) -> Iterator[Spool]:
        """One in each place that a process with `PYTRACER_SPOOL=key` might use."""
        for base in BASES:
            path = Path(base, spool_prefix() + key)
            for _ in range(3):  # another collector may clear it away before it is claimed
                with contextlib.suppress(OSError):
                    path.mkdir(mode=0o700)
                if spool := cls.claim(path):
                    if path.exists():
                        yield spool
                        break
                    spool.release()

    @classmethod
    def abandoned(cls) -> Iterator[Spool]:
        """Those of this user that have neither a collector nor a living process."""
        for base in BASES:
            for path in Path(base).glob(f"{spool_prefix()}*"):
                # A process that met our lock would take us for its collector, and start none.
                if not _is_in_use(path) and (spool := cls.claim(path)):
                    yield spool

    def rings(self) -> list[Path]:
        try:
            names = os.listdir(self.path)
        except OSError:
            return []
        if names != self._listed[0]:  # making and hashing paths would cost more than the rest
            self._listed = names, [self.path / name for name in names if name.endswith(".ring")]
        return self._listed[1]

    def remove_strays(self) -> None:
        """Clears files whose ring is gone, as when a collector was killed while removing it."""
        with contextlib.suppress(OSError):
            paths = list(self.path.iterdir())
            for path in [] if self.rings() else paths:
                path.unlink()

    def remove_if_empty(self) -> bool:
        try:
            self.path.rmdir()
        except OSError:
            return not self.path.exists()
        return True

    def hand_over(self) -> None:
        """Lets go. Processes that are still recording get a detached collector."""
        if not self.remove_if_empty():
            with contextlib.suppress(OSError):
                subprocess.Popen(
                    [sys.executable, "-m", "pytracer.collector", str(self.path), str(self.lock)],
                    pass_fds=[self.lock],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
        self.release()

    def release(self) -> None:
        os.close(self.lock)


def owner_runs(ring: Path) -> bool:
    """By its name, so also while the ring is being set up."""
    named = re.fullmatch(r"(\d+)-(\d+)", ring.stem)
    return bool(named and process_status(int(named[1]), int(named[2])).alive)


def _is_in_use(spool: Path) -> bool:
    try:
        if not (paths := list(spool.iterdir())):
            return time.time() - spool.stat().st_mtime < _FIRST_RING_SECONDS
    except OSError:
        return False
    return any(owner_runs(path) for path in paths if path.suffix == ".ring")


def remove_recording(ring: Path) -> None:
    journal = ring.with_suffix(".journal")
    by_pid = ring.with_name(ring.name.partition("-")[0])
    with contextlib.suppress(OSError):
        if by_pid.readlink() == journal:
            by_pid.unlink()
    for path in (journal, ring):
        with contextlib.suppress(OSError):
            path.unlink()
