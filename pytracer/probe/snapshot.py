"""Reads a set of processes at once: the data of their `snapshot` events."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pytracer.capture.process_facts import mapped_files
from pytracer.probe.activity import (
    Counters,
    awaits_child,
    can_be_paused,
    file_in_use,
    polled_peer,
    sockets_of,
)
from pytracer.probe.asked_stacks import ask_for_stacks
from pytracer.probe.locks import Locks
from pytracer.probe.stacks import Stacks, read_native_stacks, read_python_stacks

MOST_PROCESSES = 256
_IDLE_SHARE = 0.02
_MOST_ASKED = 32
_MOST_ESSENTIAL = 16
_RANKS_PER_NODE = 8
_DRIVERS = ("libcuda.so", "libascendcl.so")


@dataclass(frozen=True, slots=True)
class Effort:
    samples: int
    seconds: float  # over which the samples are spread
    patience: float  # seconds, after which only the most telling processes are still read
    native_seconds: float  # 0: pause nothing


def take_snapshot(
    processes: Sequence[psutil.Process],
    effort: Effort,
    explained: Collection[int] = (),
    spools: Sequence[Path] = (),
) -> dict[int, dict[str, Any]]:
    """By pid. Give the most telling processes first. The `explained` get the least effort."""
    processes = sorted(processes, key=lambda process: process.pid in explained)[:MOST_PROCESSES]
    began, round_ = time.monotonic(), time.time_ns()
    before, idle_before = _counters(processes), _idle_seconds()
    pythons = [pid for pid in before if _runs_python(pid)]
    essential = [pid for pid in pythons if pid not in explained][:_MOST_ESSENTIAL]
    # A rank with a call open may still be the one that is held up in host code.
    essential += [pid for pid in pythons if pid in explained][:_RANKS_PER_NODE]
    stacks = read_python_stacks(pythons, essential, effort.samples, effort.seconds, effort.patience)
    time.sleep(max(0, began + effort.seconds - time.monotonic()))
    after = _counters(processes)
    idle = (now - then for now, then in zip(_idle_seconds(), idle_before, strict=False))
    idle_cpus = sum(seconds > (time.monotonic() - began) / 2 for seconds in idle)
    found = {
        pid: {"round": round_, "idle_cpus": idle_cpus, **after[pid].since(before[pid])}
        for pid in before
        if pid in after
    }
    by_pid = {process.pid: process for process in processes}
    readable = [pid for pid in found if pid in stacks and stacks[pid].samples]
    refused = [p for p in found if p in stacks and not (stacks[p].samples or stacks[p].skipped)]
    for pid in refused[:_MOST_ASKED]:
        _ask(by_pid[pid], found[pid], stacks[pid], list(spools))
    locks = Locks(list(found))
    for pid, data in found.items():
        data.update(_details(by_pid[pid], stacks.get(pid, Stacks()), locks))
        data.update({"polls": peer} if (peer := polled_peer(pid, spools)) else {})
    if effort.native_seconds:
        wanted = [pid for pid in readable if pid not in explained and _is_still(pid, found[pid])]
        wanted.sort(key=lambda pid: not _waits_in_futex(pid))
        for pid, native in read_native_stacks(wanted, effort.native_seconds).items():
            found[pid]["native"] = native
    return found


def import_under_way(data: dict[str, Any]) -> str:
    """The module that a busy process is importing, by its snapshot."""
    stack = data["threads"][0]["stack"] if "threads" in data else []
    files = [file for file, _, function in stack if function == "<module>"]
    importing = any(file.startswith("<frozen importlib") for file, *_ in stack)
    working = not _is_idle(data) or data["state"] == "disk" or data["io_bytes"]
    return str(files[-1]) if files and importing and working else ""


def _counters(processes: Sequence[psutil.Process]) -> dict[int, Counters]:
    counters = {}
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            counters[process.pid] = Counters.of(process)
    return counters


def _idle_seconds() -> list[float]:
    allowed = os.sched_getaffinity(0)
    return [times.idle for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in allowed]


def _runs_python(pid: int) -> bool:
    names = [os.path.basename(path) for path in mapped_files(pid)]
    with contextlib.suppress(psutil.Error):
        names = names or [os.path.basename(word) for word in psutil.Process(pid).cmdline()[:1]]
    return any(name.startswith(("python", "libpython")) for name in names)


def _is_idle(data: dict[str, Any]) -> bool:
    return bool(data["cpu"] + data["runnable"] <= _IDLE_SHARE and data["state"] != "running")


def _is_still(pid: int, data: dict[str, Any]) -> bool:
    """Pausing a process that is in the kernel for good would hang the reader too."""
    asleep = _is_idle(data) and not data["wakeups"]
    on_one_line = "threads" in data and not data["threads"][0]["moving"]
    # A host that waits for its device spins or polls, and only a native stack tells that from work.
    still = asleep or (on_one_line and _has_device_driver(pid))
    return still and data["state"] != "disk" and can_be_paused(pid)


def _has_device_driver(pid: int) -> bool:
    return any(os.path.basename(path).startswith(_DRIVERS) for path in mapped_files(pid))


def _waits_in_futex(pid: int) -> bool:
    """A lone thread that waits for a lock waits for ever, and only a native stack says where."""
    with contextlib.suppress(OSError):
        alone = len(os.listdir(f"/proc/{pid}/task")) == 1
        return alone and "futex" in Path(f"/proc/{pid}/wchan").read_text()
    return False


def _ask(process: psutil.Process, data: dict[str, Any], stacks: Stacks, spools: list[Path]) -> None:
    busy = data["cpu"] + data["runnable"] > 5 * _IDLE_SHARE
    for _ in range(2 if busy else 1):
        if data["state"] in ("stopped", "zombie", "disk"):
            return
        if not (threads := ask_for_stacks(process, busy, spools)):
            return
        stacks.samples.append(threads)


def _details(process: psutil.Process, stacks: Stacks, locks: Locks) -> dict[str, Any]:
    threads = stacks.threads()
    details = {
        "threads": threads,
        "sockets": sockets_of(process),
        "lock": locks.awaited_by(process.pid, threads[0]["stack"] if threads else [], stacks.paths),
        "file": file_in_use(process),
        "awaits_child": awaits_child(process.pid),
        "problem": "" if threads else stacks.problem,
    }
    return {key: value for key, value in details.items() if value}
