"""The child process that runs pystack. It prints a JSON line for each stack that it reads."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from pystack.engine import NativeReportingMode, get_process_threads

from pytracer.probe.locks import polls_for_lock
from pytracer.probe.wide_names import counting_dropped_frames, stacks_by_thread

_TRIES = 4
_DEEPEST = 200
_MOST_THREADS = 32
_NATIVE_FRAMES = 24


def python_stacks(
    pids: list[int], essential: list[int], samples: int, seconds: float, patience: float
) -> Iterator[dict[str, Any]]:
    """Never pauses a process. Those that are not `essential` are read while `patience` lasts."""
    deadline = time.monotonic() + patience
    yield from _sampled([pid for pid in pids if pid in essential], samples, seconds, math.inf)
    yield from _sampled([pid for pid in pids if pid not in essential], 2, 0.1, deadline)


def _sampled(
    pids: list[int], samples: int, seconds: float, deadline: float
) -> Iterator[dict[str, Any]]:
    began = time.monotonic()
    read_at: dict[int, str] = {}
    for sample in range(samples if pids else 0):
        time.sleep(max(0, began + seconds * sample / (samples - 1) - time.monotonic()))
        for pid in pids:
            # A read costs a tenth of a second, and a thread that has not run has not moved.
            if read_at.get(pid) == (run_time := _run_time(pid)):
                continue
            if time.monotonic() > deadline:
                yield from () if sample else [{"pid": pid, "skipped": True}]
                continue
            try:
                threads = _read_running(pid)
                if run_time and threads and not any(thread["gil"] for thread in threads[1:]):
                    read_at[pid] = run_time
                wanted = not sample and threads and polls_for_lock(threads[0]["stack"])
                yield {"pid": pid, "threads": threads, "paths": _paths(pid) if wanted else []}
            except Exception as error:
                yield {"pid": pid, "problem": _problem(pid, error)}


def _problem(pid: int, error: Exception) -> str:
    try:
        open(f"/proc/{pid}/mem", "rb").close()
    except PermissionError:
        return "ptrace is refused"  # which pystack may report as a process that does not exist
    except OSError:
        pass
    return str(error).strip().partition("\n")[0][:200]


def _run_time(pid: int) -> str:
    """Of the main thread. Empty where the kernel does not count it."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/schedstat") as counters:
        return counters.read().partition(" ")[0].lstrip("0")
    return ""


def native_stacks(pids: list[int], seconds: float) -> Iterator[dict[str, Any]]:
    """Pauses each process for about a tenth of a second."""
    deadline = time.monotonic() + seconds
    for index, pid in enumerate(pids):
        if index >= 2 and time.monotonic() > deadline:
            return
        try:
            main = _main_first(pid, native_mode=NativeReportingMode.PYTHON)[0]
        except Exception:
            continue
        frames = main.native_frames[-_NATIVE_FRAMES:]
        yield {
            "pid": pid,
            "native": [[f.symbol[:120], os.path.basename(f.library)] for f in frames],
        }


def spawn_indices(pids: list[int], seconds: float) -> Iterator[dict[str, Any]]:
    for pid in pids:
        with contextlib.suppress(Exception):
            for frame in _frames(_main_first(pid, stop_process=False, locals=True)[0]):
                code = frame.code
                if code.scope == "_wrap" and code.filename.endswith("multiprocessing/spawn.py"):
                    yield {"pid": pid, "index": int(frame.arguments["i"])}


def _read_running(pid: int) -> list[dict[str, Any]]:
    with counting_dropped_frames() as dropped:
        threads = _read_with_retries(pid)
    frames = (frame for thread in threads for frame in thread["stack"])
    # A name in Latin-1 comes back as zeros.
    if dropped.count or any("\0" in file + function for file, _, function in frames):
        whole = stacks_by_thread(pid)
        for thread in threads:
            thread["stack"] = whole.get(thread["id"], thread["stack"])[-_DEEPEST:]
    return threads


def _read_with_retries(pid: int) -> list[dict[str, Any]]:
    """A stack that changes while it is read gives an error, nothing, or a generator alone."""
    for _ in range(_TRIES - 1):
        with contextlib.suppress(Exception):
            threads = list(map(_thread, _main_first(pid, stop_process=False)))
            if threads and threads[0]["stack"][0][2] != "<genexpr>":
                return threads
    return list(map(_thread, _main_first(pid, stop_process=False)))


def _main_first(pid: int, **options: Any) -> list[Any]:
    threads = [thread for thread in get_process_threads(pid, **options) if thread.frame]
    return sorted(threads, key=lambda t: (t.tid != pid, not t.holds_the_gil, t.tid))[:_MOST_THREADS]


def _frames(thread: Any) -> list[Any]:
    return list(thread.frames if hasattr(thread, "frames") else _linked(thread.frame))


def _linked(frame: Any) -> Iterator[Any]:
    while frame is not None:
        yield frame
        frame = frame.next


def _thread(thread: Any) -> dict[str, Any]:
    codes = [frame.code for frame in _frames(thread)[-_DEEPEST:]]
    return {
        "id": thread.tid,
        "name": getattr(thread, "name", "") or "",
        "gil": thread.holds_the_gil > 0,
        "stack": [[code.filename, code.location.lineno, code.scope] for code in codes],
    }


def _paths(pid: int) -> list[str]:
    """Local variables that may name the lock. They only guide a search, and are never saved."""
    frames = _frames(_main_first(pid, stop_process=False, locals=True)[0])
    values = (v for f in reversed(frames[-8:]) for v in (*f.arguments.values(), *f.locals.values()))
    return [value.strip('"').partition("...")[0] for value in values if value.startswith('"/')]


if __name__ == "__main__":
    readers: dict[str, Any] = {
        "python": python_stacks,
        "native": native_stacks,
        "spawn": spawn_indices,
    }
    for found in readers[sys.argv[1]](**json.loads(sys.argv[2])):
        print(json.dumps(found), flush=True)
