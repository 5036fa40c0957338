"""Finds this user's launchers, ranks and their children, for a job that pytracer did not start."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import psutil

from pytracer.capture.process_facts import initial_environment, mapped_files
from pytracer.common.launchers import assigned_rank, is_launcher, is_python, program_of
from pytracer.common.libraries import FILES, LIBRARIES
from pytracer.probe.family_tree import is_alive, with_descendants

_TRAINING_LIBRARY = re.compile(rf"/(libc10|{'|'.join(FILES)})\.so")
_GROUP_THREADS: tuple[str, ...] = ("gloo_tcp_loop", "pt_gloo", "pt_tcpstore")
_GROUP_THREADS += tuple(name for library in LIBRARIES.values() for name in library.threads)


def find_jobs(candidates: Iterable[psutil.Process]) -> list[psutil.Process]:
    ourselves = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    certain, assigned = [], []
    for process in candidates:
        with contextlib.suppress(psutil.Error):
            if process.pid in ourselves or process.uids().real != os.getuid():
                continue
            command, pid = process.cmdline(), process.pid
            has_rank = assigned_rank(initial_environment(pid)) is not None
            if is_launcher(command) or _has_group(pid) or (has_rank and _trains(pid)):
                certain.append(process)
            elif has_rank and is_python(command) and not _is_pytracer(process):
                assigned.append(process)
    # Every process of a pod may have RANK set. One that fills a gap has not imported torch yet.
    seats = {_seat(process.pid) for process in certain}
    ports = {port for port, _ in seats} - {""}
    early = [p for p in assigned if _seat(p.pid) not in seats and _seat(p.pid)[0] in ports]
    callers = [caller for process in certain for caller in _python_callers(process)]
    found = [*with_descendants([*certain, *early]), *callers]
    return [p for p in dict.fromkeys(found) if p.pid not in ourselves and not _is_pytracer(p)]


def _seat(pid: int) -> tuple[str, tuple[int, int] | None]:
    environment = initial_environment(pid)
    return environment.get("MASTER_PORT", ""), assigned_rank(environment)


def _trains(pid: int) -> bool:
    return any(map(_TRAINING_LIBRARY.search, mapped_files(pid)))


def _has_group(pid: int) -> bool:
    for name in Path(f"/proc/{pid}/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            if name.read_text(errors="replace").startswith(_GROUP_THREADS):
                return True
    return False


def _python_callers(process: psutil.Process) -> list[psutil.Process]:
    """A script that runs srun shows the line that waits. Its other children are not the job's."""
    with contextlib.suppress(psutil.Error):
        parent = process.parent()
        if parent and is_launcher(process.cmdline()) and is_python(parent.cmdline()):
            return [parent] if parent.uids().real == os.getuid() and is_alive(parent) else []
    return []


def _is_pytracer(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return program_of(process.cmdline()).partition(".")[0] == "pytracer"
    return False
