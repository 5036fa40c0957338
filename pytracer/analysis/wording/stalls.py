"""What holds a process up, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.processes.stack_location import UNNAMED_COLLECTIVE
from pytracer.analysis.model.processes.stall_causes import Link, Stall, StallCause
from pytracer.analysis.wording import processes, stacks
from pytracer.common.frames import package_of
from pytracer.common.launchers import program_of
from pytracer.common.message import N_, _, _n, duration, name_ranks
from pytracer.trace.snapshot import Lock, Snapshot

_MOST_THREADS = 2
_MOST_ROWS = 6
_SLOW = N_("If that work is expected, raise the group's timeout, or do it before the job starts.")
_BUSY = {
    "": N_("is busy{at}"),
    "import": N_("is busy importing{at}"),
    "compile": N_("is busy compiling{at}"),
    "save": N_("is busy saving or loading{at}"),
    "tokenize": N_("is busy tokenizing{at}"),
    "download": N_("is busy downloading{at}"),
}
_STATES = {
    "": N_("outside any call"),
    "running": N_("running"),
    "sleeping": N_("sleeping"),
    "disk": N_("in the kernel"),
    "stopped": N_("stopped"),
    "zombie": N_("zombie"),
}
# The predicate of a sentence about the process, and the advice. `{on}` is " on FILE", or nothing.
_WORDS = {
    Stall.ENDED: (
        N_("has ended"),
        N_("See why it ended; if it was killed, check `dmesg -T` for the out-of-memory killer."),
    ),
    Stall.STOPPED: (
        N_("is stopped{at}"),
        N_("SIGCONT resumes it: kill -CONT {pid}, on {host}. A debugger may hold it."),
    ),
    Stall.FORKED_OPENMP: (
        N_("is stuck in OpenMP after a fork{at}"),
        N_(
            "Start workers with spawn instead of fork, or set OMP_NUM_THREADS=1, or use no workers."
        ),
    ),
    Stall.LOCK: (
        N_("waits{at} for {lock}, held by {other}"),
        N_("Release the lock before waiting, or end its holder, {other} on {host}."),
    ),
    Stall.LOCK_OF_NOBODY_KNOWN: (
        N_("waits{at} for {lock}"),
        N_("Find which process holds it, perhaps on another node, or use a node-local cache."),
    ),
    Stall.BUILD_LOCK: (N_("waits for {lock}, while {other} compiles"), _SLOW),
    Stall.STALE_BUILD_LOCK: (
        N_("waits{at} for {lock}, which no builder on {host} holds"),
        N_("The lock is stale, left by a build that was killed. Remove {path}"),
    ),
    Stall.COMPILING: (N_("is compiling{at}, and still moving"), _SLOW),
    Stall.IDLE_WORKERS: (
        N_("waits{at} for its workers, which are all idle"),
        N_(
            "A pool waits for ever for the result of a worker that was killed: check `dmesg -T` "
            "for the out-of-memory killer."
        ),
    ),
    Stall.DRIVER: (
        N_("is blocked in {subject}{at}"),
        N_("Check that device's health, and `dmesg -T`."),
    ),
    Stall.KERNEL: (
        N_("is blocked in the kernel{on}{at}"),
        N_("Check that file system or device, and `dmesg -T`."),
    ),
    Stall.GIL: (
        N_("waits for the GIL, which {other} holds at {path}"),
        N_("That call keeps the GIL: make it release the GIL, or move it to another process."),
    ),
    Stall.WORKING: (N_("{busy}, and still moving"), _SLOW),
    Stall.SPINNING: (N_("{busy}{gil}"), N_("It computes or spins on that line. {slow}")),
    Stall.COLLECTIVE: (N_("waits in {subject}{at}"), N_("Do not hold a lock across a collective.")),
    Stall.POLLING: (
        N_("is waiting in a loop{at}"),
        N_("It polls or sleeps in a loop: check what it waits for."),
    ),
    Stall.IDLE: (N_("is idle{on}"), N_("See what pid {pid} waits for{ptrace}.")),
    Stall.UNWATCHED: (
        N_("is at {line}"),
        N_("Look at {line}. A second dump, or pytracer snapshot, shows whether it moves."),
    ),
    Stall.BLOCKED: (
        N_("is blocked{on}{at}{gil}"),
        N_("It uses no CPU, so it is waiting for something: look at {line}."),
    ),
}


class WordedStall(NamedTuple):
    clause: str  # `waits for its worker 4312, which is stopped at data.py:40`
    advice: str
    evidence: list[str]


def stall(cause: StallCause) -> WordedStall:
    clause, advice = (_(template, **_fields(cause)) for template in _WORDS[cause.kind])
    seen = [*((link.task, link.snapshot) for link in cause.chain), (cause.task, cause.snapshot)]
    evidence = [line for task, snapshot in seen for line in _observations(task, snapshot)]
    evidence += _details(cause)
    for link in reversed(cause.chain):
        clause = _("waits for {awaited}, which {clause}", awaited=_awaited(link), clause=clause)
        if link.alike:
            evidence.append(
                _n(
                    "The same holds for {count:,} more worker.",
                    "The same holds for {count:,} more workers.",
                    link.alike,
                )
            )
    return WordedStall(clause, advice, evidence)


def collective(op: str) -> str:
    return _("a collective") if op == UNNAMED_COLLECTIVE else op


def lock(held: Lock) -> str:
    return _("the lock {path}", path=held.path) if held.path else _("a file lock")


def stack_table(job: Job, ranks: Iterable[int] | None = None) -> list[tuple[str, ...]]:
    """Where they are, with like ranks folded. All that have a snapshot, unless told."""
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank in job.stacks.snapshots if ranks is None else ranks:
        snapshot = job.stacks.snapshots[rank]
        what = collective(job.stacks.in_collectives.get(rank, "")) or job.stacks.setup_step(rank)
        what = what or (_("busy") if snapshot.busy else _state(snapshot))
        alike[what, stacks.path(snapshot) or _("(no stack)")].append(rank)
    rows: list[tuple[str, ...]] = [(name_ranks(own, 4), *where) for where, own in alike.items()]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [(_("and {count} more places", count=len(rows) - _MOST_ROWS),)]
    return rows


def _fields(cause: StallCause) -> dict[str, object]:
    snapshot, line = cause.snapshot, stacks.line(cause.snapshot)
    at = line and _(" at {place}", place=line)
    fields: dict[str, object] = {
        "at": at,
        "line": line,
        "on": cause.subject and _(" on {file}", file=cause.subject),
        "gil": _(", holding the GIL") if snapshot.holds_gil else "",
        "busy": _(_BUSY.get(cause.subject, _BUSY[""]), at=at),
        "ptrace": _("; `pytracer doctor` checks ptrace") if snapshot.problem else "",
        "subject": collective(cause.subject),
        "slow": _(_SLOW),
        "pid": cause.task.pid,
        "host": cause.task.host,
    }
    if held := snapshot.lock:
        outsider = f"{held.command} (pid {held.holder})".strip()
        fields["other"] = processes.name(cause.other) if cause.other else outsider
        fields["path"] = held.path or _("the file named lock under ~/.cache/torch_extensions")
        of_build = _("the build lock {path}", path=held.path) if held.path else _("a build lock")
        fields["lock"] = lock(held) if held.holder else of_build
    if cause.kind is Stall.GIL:
        holder = next(thread for thread in snapshot.threads[1:] if thread.holds_gil)
        is_named = holder.name and holder.name != snapshot.threads[0].name
        fields["other"] = _("thread {name}", name=holder.name) if is_named else _("another thread")
        fields["path"] = stacks.stack(holder.stack[-1:])
    return fields


def _awaited(link: Link) -> str:
    other = processes.name(link.awaited)
    if link.snapshot.lock:
        return _("{lock}, held by {other}", lock=lock(link.snapshot.lock), other=other)
    if link.awaited.is_worker:
        return _("its worker {pid}", pid=link.awaited.pid)
    return _("its child {name}", name=other)


def _state(snapshot: Snapshot) -> str:
    return _(_STATES[snapshot.state]) if snapshot.state in _STATES else snapshot.state


def _observations(task: Task, snapshot: Snapshot) -> Iterator[str]:
    subject = _("process {pid}", pid=task.pid) if task.rank is None else f"rank {task.rank}"
    known = task.host, f"pid {task.pid}" if task.pid else ""
    if where := program_of(task.command) if task.rank is None else ", ".join(filter(None, known)):
        subject = _("{name} ({notes})", name=subject, notes=where)
    facts = [_state(snapshot), f"{snapshot.cpu:.0%} CPU"]
    if not snapshot.state:
        facts = [_("its stack is in {path}", path=task.process.source)]
    if snapshot.runnable > 0.2:
        facts.append(
            _("waiting for a CPU {share:.0%} of the time", share=min(snapshot.runnable, 1))
        )
    if snapshot.holds_gil:
        facts.append(_("holding the GIL"))
    if since := task.unchanged_ns(snapshot):
        facts.append(_("on one line in snapshots {time} apart", time=duration(since)))
    yield _("{Subject}: {facts}.", subject=subject, facts=_(", ").join(facts))
    if path := stacks.path(snapshot):
        yield stacks.at(path)
    elif snapshot.problem:
        yield _("  its stack could not be read: {problem}", problem=snapshot.problem)
    elif task.rank is None and task.command:
        yield processes.command(task)


def _details(cause: StallCause) -> Iterator[str]:
    if cause.kind is Stall.FORKED_OPENMP:
        yield _(
            "  in {library}, waiting for threads that a fork does not copy", library=cause.subject
        )
    elif cause.kind is Stall.BLOCKED:
        # One in the user's own code may hold the lock that the main thread needs.
        own = (t.stack for t in cause.snapshot.threads[1:] if None in map(package_of, t.stack))
        for place in list(dict.fromkeys(map(stacks.stack, own)))[:_MOST_THREADS]:
            yield _("  another thread is at {place}", place=place)
