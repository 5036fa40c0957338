"""Why a process does not go on, followed through its workers and locks to the one at the end."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.model.processes.stack_location import (
    collective_in,
    own_line,
    since_fork,
    waits_for_workers,
)
from pytracer.analysis.model.processes.tree import ProcessTree, Task
from pytracer.common.launchers import program_of
from pytracer.common.libraries import FILES, RUNTIMES
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.snapshot import Lock, Snapshot

_OPENMP = lazy_pattern(r"lib(g|i)?omp")
_COMPILERS = ("ninja", "cc1plus", "c++", "g++", "gcc", "nvcc", "cicc", "ptxas", "ld", "clang++")
_ACTIVITIES = {
    "import": lazy_pattern(r"<frozen importlib"),  # first: the others' modules get imported too
    "compile": lazy_pattern(r"/(cpp_extension\.py|_inductor/|_dynamo/(?!eval_frame)|triton/)"),
    "save": lazy_pattern(r"/(serialization\.py|distributed/checkpoint/|safetensors/)"),
    "tokenize": lazy_pattern(r"/tokenization_\w+\.py"),
    "download": lazy_pattern(r"/huggingface_hub/file_download\.py"),
}
_SYNCHRONIZE = lazy_pattern(r"/torch(?:_npu)?/(cuda|npu)/\w+\.py:synchronize")
_WORKER_LOOPS = ("_worker_loop", "worker", "_process_worker", "serve_forever", "main")
_LONGEST_CHAIN = 6
_POLLING_WAKEUPS = 3
_BUSY_IO_BYTES = 100_000


class Stall(Enum):
    ENDED = auto()
    STOPPED = auto()
    FORKED_OPENMP = auto()
    LOCK = auto()
    LOCK_OF_NOBODY_KNOWN = auto()
    BUILD_LOCK = auto()
    STALE_BUILD_LOCK = auto()
    COMPILING = auto()
    IDLE_WORKERS = auto()
    DRIVER = auto()
    KERNEL = auto()
    GIL = auto()
    WORKING = auto()
    SPINNING = auto()
    COLLECTIVE = auto()
    POLLING = auto()
    IDLE = auto()
    BLOCKED = auto()
    UNWATCHED = auto()  # only its stack is known, from another tool


class Link(Struct, frozen=True):
    """A process that waits for the next of the chain."""

    task: Task
    snapshot: Snapshot
    awaited: Task
    alike: int = 0  # how many more of its workers stand as `awaited` does


class StallCause(Struct, frozen=True):
    kind: Stall
    task: Task  # the end of the chain
    snapshot: Snapshot
    subject: str = ""  # the library, file, call or activity that it is in
    other: Task | None = None  # who holds its lock
    chain: tuple[Link, ...] = ()

    @property
    def is_certain(self) -> bool:
        """It will not pass by itself."""
        return self.kind in (Stall.STOPPED, Stall.FORKED_OPENMP, Stall.STALE_BUILD_LOCK)

    @property
    def is_moving(self) -> bool:
        return self.kind in (Stall.BUILD_LOCK, Stall.COMPILING, Stall.WORKING, Stall.SPINNING)

    @property
    def likeness(self) -> tuple[object, ...]:
        """Equal for processes that stand alike."""
        return self.kind, self.subject, own_line(self.snapshot), self.snapshot.lock


Onward = Callable[[Task], StallCause | None]


def explain(tree: ProcessTree, task: Task, snapshot: Snapshot, *waiting: Task) -> StallCause:
    def onward(other: Task) -> StallCause | None:
        theirs = other.snapshot_with(snapshot)
        if theirs is None or other in (*waiting, task) or len(waiting) >= _LONGEST_CHAIN:
            return None
        return explain(tree, other, theirs, *waiting, task)

    openmp = next((name for _, name in snapshot.native[-6:] if _OPENMP.match(name)), "")
    if snapshot.state in ("zombie", "stopped"):
        kind = Stall.ENDED if snapshot.state == "zombie" else Stall.STOPPED
        return StallCause(kind, task, snapshot)
    if openmp and task.is_fork:
        return StallCause(Stall.FORKED_OPENMP, task, snapshot, openmp)
    if snapshot.lock:
        return _locked(tree, task, snapshot, snapshot.lock, onward)
    kind, subject = _by_itself(snapshot)
    return _waiting_for_child(task, snapshot, onward) or StallCause(kind, task, snapshot, subject)


def _locked(
    tree: ProcessTree, task: Task, snapshot: Snapshot, lock: Lock, onward: Onward
) -> StallCause:
    if lock.holder == 0:
        # The build directory is often shared, and so the builder may be on another node.
        for other in (other for other in tree.tasks if other.host != task.host):
            if other.snapshot and any(
                f.function == "_run_ninja_build" for f in other.snapshot.stack
            ):
                return StallCause(Stall.BUILD_LOCK, task, snapshot, other=other)
        return StallCause(Stall.STALE_BUILD_LOCK, task, snapshot)
    holder = tree.find(task.host, lock.holder)
    if holder and (further := onward(holder)):
        return replace(further, chain=(Link(task, snapshot, holder), *further.chain))
    kind = Stall.LOCK_OF_NOBODY_KNOWN if lock.holder < 0 else Stall.LOCK
    return StallCause(kind, task, snapshot, other=holder)


def _waiting_for_child(task: Task, snapshot: Snapshot, onward: Onward) -> StallCause | None:
    if snapshot.stack and not (waits_for_workers(snapshot.stack) or snapshot.awaits_child):
        if snapshot.busy or snapshot.wakeups:
            return None
        candidates = [c for c in task.children if (s := c.snapshot_with(snapshot)) and s.busy]
    else:
        candidates = [child for child in task.children if not _is_idle_helper(child, snapshot)]
    found = [(child, cause) for child in candidates if (cause := onward(child))]
    if not found:
        has_workers = any(c.is_worker and c.snapshot_with(snapshot) for c in task.children)
        waits = waits_for_workers(snapshot.stack) and not (snapshot.busy or snapshot.io_bytes)
        return StallCause(Stall.IDLE_WORKERS, task, snapshot) if has_workers and waits else None
    child, cause = min(found, key=lambda pair: (not pair[1].is_certain, pair[1].is_moving))
    if program_of(child.command) in _COMPILERS and cause.is_moving:
        return StallCause(Stall.COMPILING, task, snapshot)
    alike = sum(other.likeness == cause.likeness for _, other in found) - 1
    return replace(cause, chain=(Link(task, snapshot, child, alike), *cause.chain))


def _is_idle_helper(child: Task, when: Snapshot) -> bool:
    """A manager, a resource tracker, or a pool worker that has nothing to do."""
    snapshot = child.snapshot_with(when)
    if snapshot is None or snapshot.state == "stopped" or snapshot.lock:
        return False
    stack = since_fork(snapshot.stack)
    is_helper = any("multiprocess" in f.file or f.function in _WORKER_LOOPS for f in stack)
    serves = any(os.path.basename(f.file) == "forkserver.py" for f in stack[-3:])
    return is_helper and waits_for_workers(stack) and not (serves and child.children)


def _by_itself(snapshot: Snapshot) -> tuple[Stall, str]:
    driver = next((name for _, name in snapshot.native if name.startswith(FILES + RUNTIMES)), "")
    if driver or re.match(r"/dev/(davinci|nvidia|devmm|hisi)", snapshot.file):
        return Stall.DRIVER, driver or snapshot.file
    if not snapshot.state and snapshot.stack:
        runtime = _SYNCHRONIZE.search(f"{snapshot.stack[-1].file}:{snapshot.stack[-1].function}")
        return (
            (Stall.DRIVER, f"torch.{runtime[1]}.synchronize") if runtime else (Stall.UNWATCHED, "")
        )
    if snapshot.state == "disk" and not snapshot.io_bytes:
        return Stall.KERNEL, snapshot.file
    holder = next((thread for thread in snapshot.threads[1:] if thread.holds_gil), None)
    if holder and not (holder.moving or snapshot.moving):
        return Stall.GIL, ""
    if snapshot.busy or snapshot.io_bytes > _BUSY_IO_BYTES:
        files = "\n".join(frame.file for frame in snapshot.stack)
        activity = next((name for name, sign in _ACTIVITIES.items() if sign.search(files)), "")
        gets_on = snapshot.moving or snapshot.io_bytes or not snapshot.stack
        return Stall.WORKING if gets_on else Stall.SPINNING, activity
    if op := collective_in(snapshot):
        return Stall.COLLECTIVE, op
    if snapshot.moving or (len(snapshot.threads) == 1 and snapshot.wakeups > _POLLING_WAKEUPS):
        return Stall.POLLING, ""
    return Stall.BLOCKED if snapshot.stack else Stall.IDLE, snapshot.file
