"""Why a process does not go on, followed through its workers and locks to the one at the end."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from pytracer.analysis.describe import describe_stack, duration, package_of, plural, sentence
from pytracer.analysis.hosts import Hosts, Task
from pytracer.analysis.snapshots import Snapshot
from pytracer.analysis.whereabouts import (
    collective_in,
    line_of,
    path_of,
    since_fork,
    waits_for_workers,
)
from pytracer.launchers import program_of

_OPENMP = re.compile(r"lib(g|i)?omp")
_DRIVER = re.compile(r"lib(cuda|nccl|hccl|ascend|runtime\.so|drvdsmi)")
_COMPILERS = ("ninja", "cc1plus", "c++", "g++", "gcc", "nvcc", "cicc", "ptxas", "ld", "clang++")
_ACTIVITIES = (
    ("importing", re.compile(r"<frozen importlib")),  # first: the others' modules get imported too
    ("compiling", re.compile(r"/(cpp_extension\.py|_inductor/|_dynamo/(?!eval_frame)|triton/)")),
    ("saving or loading", re.compile(r"/(serialization\.py|distributed/checkpoint/|safetensors/)")),
    ("tokenizing", re.compile(r"/tokenization_\w+\.py")),
    ("downloading", re.compile(r"/huggingface_hub/file_download\.py")),
)
_SLOW = "If that work is expected, raise the group's timeout, or do it before the job starts."
_LONGEST_CHAIN = 6
_MOST_THREADS = 2
_POLLING_WAKEUPS = 3
_BUSY_IO_BYTES = 100_000


@dataclass(frozen=True)
class Holdup:
    state: str  # completes a sentence that starts with the process
    advice: str
    certain: bool = False  # it will not pass by itself
    moving: bool = False
    in_driver: bool = False
    links: tuple[str, ...] = ()  # "its worker 4312", in the order in which they are awaited
    evidence: tuple[str, ...] = field(default=())

    @property
    def clause(self) -> str:
        """`waits for its worker 4312, which is stopped at data.py:40`"""
        return "".join(f"waits for {link}, which " for link in self.links) + self.state


def explain(hosts: Hosts, task: Task, snapshot: Snapshot, chain: tuple[Task, ...] = ()) -> Holdup:
    def onward(other: Task) -> Holdup | None:
        theirs = other.snapshot_with(snapshot)
        if theirs is None or other in (*chain, task) or len(chain) >= _LONGEST_CHAIN:
            return None
        return explain(hosts, other, theirs, (*chain, task))

    holdup = (
        _stopped(task, snapshot)
        or _forked_openmp(task, snapshot)
        or _locked(hosts, task, snapshot, onward)
        or _waiting_for_child(task, snapshot, onward)
        or _in_kernel(snapshot)
        or _without_gil(snapshot)
        or _at_work(snapshot)
        or _standing(task, snapshot)
    )
    return replace(holdup, evidence=(*_observations(task, snapshot), *holdup.evidence))


def _at(snapshot: Snapshot) -> str:
    return f" at {line}" if (line := line_of(snapshot)) else ""


def _observations(task: Task, snapshot: Snapshot) -> Iterator[str]:
    subject = f"process {task.pid}" if task.rank is None else f"rank {task.rank}"
    where = program_of(task.command) if task.rank is None else f"{task.host}, pid {task.pid}"
    facts = [snapshot.state.replace("disk", "in the kernel"), f"{snapshot.cpu:.0%} CPU"]
    if snapshot.runnable > 0.2:
        facts.append(f"waiting for a CPU {min(snapshot.runnable, 1):.0%} of the time")
    if snapshot.threads and snapshot.threads[0].holds_gil:
        facts.append("holding the GIL")
    if since := _unchanged_since(task, snapshot):
        facts.append(f"on one line in snapshots {duration(since)} apart")
    yield sentence(f"{subject}{f' ({where})' if where else ''}: {', '.join(facts)}.")
    if path := path_of(snapshot):
        yield f"  at {path}"
    elif snapshot.problem:
        yield f"  its stack could not be read: {snapshot.problem}"
    elif task.rank is None and task.command:
        yield task.command_evidence


def _unchanged_since(task: Task, snapshot: Snapshot) -> int:
    since = snapshot.time_ns
    for earlier in reversed([s for s in task.snapshots if s.time_ns <= snapshot.time_ns]):
        same_stall = earlier.time_ns >= task.active_ns
        if not (snapshot.stack and same_stall and earlier.stack == snapshot.stack):
            break
        since = earlier.time_ns
    return snapshot.time_ns - since


def _stopped(task: Task, snapshot: Snapshot) -> Holdup | None:
    if snapshot.state == "zombie":
        advice = (
            "See why it ended; if it was killed, check `dmesg -T` for the out-of-memory killer."
        )
        return Holdup("has ended", advice)
    if snapshot.state != "stopped":
        return None
    advice = f"SIGCONT resumes it: kill -CONT {task.pid}, on {task.host}. A debugger may hold it."
    return Holdup(f"is stopped{_at(snapshot)}", advice, certain=True)


def _forked_openmp(task: Task, snapshot: Snapshot) -> Holdup | None:
    library = next((name for _, name in snapshot.native[-6:] if _OPENMP.match(name)), "")
    if not (library and task.is_fork):
        return None
    return Holdup(
        f"is stuck in OpenMP after a fork,{_at(snapshot)}".rstrip(","),
        "Start workers with spawn instead of fork, or set OMP_NUM_THREADS=1, or use no workers.",
        certain=True,
        evidence=(f"  in {library}, waiting for threads that a fork does not copy",),
    )


def _locked(
    hosts: Hosts, task: Task, snapshot: Snapshot, onward: Callable[[Task], Holdup | None]
) -> Holdup | None:
    if (lock := snapshot.lock) is None:
        return None
    name = lock.name
    holder = hosts.find(task.host, lock.holder)
    if lock.holder == 0:
        return _stale_build_lock(hosts, task, snapshot, lock.path)
    if holder and (further := onward(holder)):
        return replace(further, links=(f"{name}, held by {holder.name}", *further.links))
    if lock.holder < 0:
        advice = "Find which process holds it, perhaps on another node, or use a node-local cache."
        return Holdup(f"waits{_at(snapshot)} for {name}", advice)
    owner = holder.name if holder else f"{lock.holder_command} (pid {lock.holder})".strip()
    advice = f"Release the lock before waiting, or end its holder, {owner} on {task.host}."
    return Holdup(f"waits{_at(snapshot)} for {name}, held by {owner}", advice)


def _stale_build_lock(hosts: Hosts, task: Task, snapshot: Snapshot, path: str) -> Holdup:
    name = f"the build lock {path}" if path else "a build lock"
    # The build directory is often shared, and so the builder may be on another node.
    for other in hosts.tasks:
        theirs = other.snapshot
        building = theirs and any(f.function == "_run_ninja_build" for f in theirs.stack)
        if building and other.host != task.host:
            return Holdup(f"waits for {name}, while {other.name} compiles", _SLOW, moving=True)
    target = path or "the file named lock under ~/.cache/torch_extensions"
    return Holdup(
        f"waits{_at(snapshot)} for {name}, which no builder on {task.host} holds",
        f"The lock is stale, left by a build that was killed. Remove {target}",
        certain=True,
    )


def _waiting_for_child(
    task: Task, snapshot: Snapshot, onward: Callable[[Task], Holdup | None]
) -> Holdup | None:
    if snapshot.stack and not (waits_for_workers(snapshot.stack) or snapshot.awaits_child):
        if snapshot.busy or snapshot.wakeups:
            return None
        candidates = [c for c in task.children if (s := c.snapshot_with(snapshot)) and s.busy]
    else:
        candidates = [child for child in task.children if not _is_idle_helper(child, snapshot)]
    found = [(child, holdup) for child in candidates if (holdup := onward(child))]
    if not found:
        return _idle_workers(task, snapshot)
    child, holdup = min(found, key=lambda pair: (not pair[1].certain, pair[1].moving))
    alike = sum(other.state == holdup.state for _, other in found) - 1
    link = f"its worker {child.pid}" if _is_worker(child) else f"its child {child.name}"
    if program_of(child.command) in _COMPILERS and holdup.moving:
        return Holdup(f"is compiling{_at(snapshot)}, and still moving", _SLOW, moving=True)
    more = (f"The same holds for {plural(alike, 'more worker')}.",) if alike else ()
    return replace(holdup, links=(link, *holdup.links), evidence=(*holdup.evidence, *more))


def _idle_workers(task: Task, snapshot: Snapshot) -> Holdup | None:
    workers = [c for c in task.children if _is_worker(c) and c.snapshot_with(snapshot)]
    if not (workers and waits_for_workers(snapshot.stack)) or snapshot.busy or snapshot.io_bytes:
        return None
    return Holdup(
        f"waits{_at(snapshot)} for its workers, which are all idle",
        "A pool waits for ever for the result of a worker that was killed: check `dmesg -T` for "
        "the out-of-memory killer.",
    )


def _is_worker(task: Task) -> bool:
    return task.is_fork or "--multiprocessing-fork" in task.command


def _is_idle_helper(child: Task, when: Snapshot) -> bool:
    """A manager, a resource tracker, or a pool worker that has nothing to do."""
    snapshot = child.snapshot_with(when)
    if snapshot is None or snapshot.state == "stopped" or snapshot.lock:
        return False
    stack = since_fork(snapshot.stack)
    plumbing = ("_worker_loop", "worker", "_process_worker", "serve_forever", "main")
    called = [
        frame for frame in stack if "multiprocess" in frame.file or frame.function in plumbing
    ]
    serves = any(os.path.basename(f.file) == "forkserver.py" for f in stack[-3:])
    return bool(called) and waits_for_workers(stack) and not (serves and child.children)


def _in_kernel(snapshot: Snapshot) -> Holdup | None:
    driver = next((name for _, name in snapshot.native if _DRIVER.match(name)), "")
    if driver or re.match(r"/dev/(davinci|nvidia|devmm|hisi)", snapshot.file):
        state = f"is blocked in {driver or snapshot.file}{_at(snapshot)}"
        return Holdup(state, "Check that device's health, and `dmesg -T`.", in_driver=True)
    if snapshot.state != "disk" or snapshot.io_bytes:
        return None
    state = f"is blocked in the kernel{f' on {snapshot.file}' if snapshot.file else ''}"
    return Holdup(state + _at(snapshot), "Check that file system or device, and `dmesg -T`.")


def _without_gil(snapshot: Snapshot) -> Holdup | None:
    holder = next((thread for thread in snapshot.threads[1:] if thread.holds_gil), None)
    if holder is None or holder.moving or snapshot.moving:
        return None
    is_named = holder.name not in ("", snapshot.threads[0].name)
    name = f"thread {holder.name}" if is_named else "another thread"
    return Holdup(
        f"waits for the GIL, which {name} holds at {describe_stack(holder.stack[-1:])}",
        "That call keeps the GIL: make it release the GIL, or move it to another process.",
    )


def _at_work(snapshot: Snapshot) -> Holdup | None:
    if not (snapshot.busy or snapshot.io_bytes > _BUSY_IO_BYTES):
        return None
    files = "\n".join(frame.file for frame in snapshot.stack)
    activity = next((f" {name}" for name, pattern in _ACTIVITIES if pattern.search(files)), "")
    if snapshot.moving or snapshot.io_bytes or not snapshot.stack:
        return Holdup(f"is busy{activity}{_at(snapshot)}, and still moving", _SLOW, moving=True)
    gil = ", holding the GIL" if snapshot.threads[0].holds_gil else ""
    advice = f"It computes or spins on that line. {_SLOW}"
    return Holdup(f"is busy{activity}{_at(snapshot)}{gil}", advice, moving=True)


def _standing(task: Task, snapshot: Snapshot) -> Holdup:
    if op := collective_in(snapshot):
        return Holdup(f"waits in {op}{_at(snapshot)}", "Do not hold a lock across a collective.")
    if snapshot.moving or (len(snapshot.threads) == 1 and snapshot.wakeups > _POLLING_WAKEUPS):
        advice = "It polls or sleeps in a loop: check what it waits for."
        return Holdup(f"is waiting in a loop{_at(snapshot)}", advice)
    gil = ", holding the GIL" if snapshot.threads and snapshot.threads[0].holds_gil else ""
    on = f" on {snapshot.file}" if snapshot.file else ""
    if not snapshot.stack:
        hint = "; `pytracer doctor` checks ptrace." if snapshot.problem else "."
        return Holdup(f"is idle{on}", f"See what pid {task.pid} waits for{hint}")
    advice = f"It uses no CPU, so it is waiting for something: look at {line_of(snapshot)}."
    return Holdup(f"is blocked{on}{_at(snapshot)}{gil}", advice, evidence=_other_threads(snapshot))


def _other_threads(snapshot: Snapshot) -> tuple[str, ...]:
    """One in the user's own code may hold the lock, or the GIL, that the main thread needs."""
    stacks = (t.stack for t in snapshot.threads[1:] if any(package_of(f) is None for f in t.stack))
    places = list(dict.fromkeys(map(describe_stack, stacks)))
    return tuple(f"  another thread is at {place}" for place in places[:_MOST_THREADS])
