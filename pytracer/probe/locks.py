"""Which file lock a process waits for, and who holds it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pytracer.capture.process_facts import command_of
from pytracer.common.launchers import program_of

_ENTRY = re.compile(r"(\d+): +(-> +)?(?:FLOCK|POSIX|OFDLCK) +\w+ +\w+ +(-?\d+) \w+:\w+:(\d+)")
_BUILD_LOCK = "file_baton.py"
_LONGEST_WHOLE_HINT = 60  # pystack cuts longer strings short


@dataclass(frozen=True, slots=True)
class _Entry:
    lock: int  # a waiter has the number of the lock that it waits for
    waiting: bool
    pid: int
    inode: int


def polls_for_lock(stack: Sequence[Sequence[Any]]) -> bool:
    """These libraries sleep and retry, so the kernel does not list them as waiting."""
    return any("/filelock/" in file or file.endswith(_BUILD_LOCK) for file, *_ in stack[-2:])


def open_files(pid: int) -> dict[int, str]:
    files = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                files[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return files


class Locks:
    def __init__(self, job: list[int]):
        self._job = job

    def awaited_by(self, pid: int, stack: list[Any], hints: list[str]) -> dict[str, Any] | None:
        """The `lock` of a snapshot. `hints` are beginnings of paths that may name it."""
        for waiter in (entry for entry in self._entries if entry.waiting and entry.pid == pid):
            holder = next(entry for entry in self._entries if entry.lock == waiter.lock)
            return _lock(_path_of(holder) or _path_of(waiter), holder.pid)
        if not polls_for_lock(stack):
            return None
        if stack[-1][0].endswith(_BUILD_LOCK):
            return self._build_lock(hints)
        held = {_path_of(e): e.pid for e in self._entries if not e.waiting and e.pid != pid}
        held = {path: holder for path, holder in held.items() if os.path.isfile(path)}
        for hint in hints:
            if len(named := [path for path in held if _may_name(hint, path)]) == 1:
                return _lock(named[0], held[named[0]])
        in_job = [path for path, holder in held.items() if holder in self._job]
        if len(in_job) == 1:
            return _lock(in_job[0], held[in_job[0]])
        return _lock(next(filter(os.path.isfile, hints), ""), -1)

    def _build_lock(self, hints: list[str]) -> dict[str, Any]:
        """torch's is a file that its builder keeps open, and removes when it is done."""
        path = next((found for hint in hints for found in _build_locks_near(hint)), "")
        everyone = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
        for pid in everyone if path else self._job:
            for file in open_files(pid).values():
                if file == path or (not path and file.endswith("lock")):
                    return _lock(file, pid)
        return _lock(path, 0)

    @cached_property
    def _entries(self) -> list[_Entry]:
        try:
            found = _ENTRY.findall(Path("/proc/locks").read_text())
        except OSError:
            return []
        return [_Entry(int(n), bool(arrow), int(pid), int(inode)) for n, arrow, pid, inode in found]


def _may_name(hint: str, path: str) -> bool:
    return path == hint or (len(hint) > _LONGEST_WHOLE_HINT and path.startswith(hint))


def _build_locks_near(hint: str) -> Iterator[str]:
    endings = ["/lock"]
    if len(hint) > _LONGEST_WHOLE_HINT:
        endings += ["*/lock", "*/*/lock", "*/*/*/lock"]
    found = [hint] if hint.endswith("lock") and os.path.isfile(hint) else []
    for ending in endings:
        found = found or glob.glob(glob.escape(hint) + ending)
    yield from map(os.path.realpath, found if len(found) == 1 else ())


def _path_of(entry: _Entry) -> str:
    """Through fdinfo, since a stat can hang on the file system that the job hangs on."""
    for number, path in open_files(entry.pid).items():
        with contextlib.suppress(OSError):
            details = Path(f"/proc/{entry.pid}/fdinfo/{number}").read_text()
            if re.search(rf"^(lock:.*:|ino:\s+){entry.inode}\b", details, re.M):
                return path
    return ""


def _lock(path: str, holder: int) -> dict[str, Any]:
    command = program_of(command_of(holder)) if holder > 0 else ""
    return {"path": path, "holder": holder, "command": command}
