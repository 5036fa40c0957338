"""Processes, their ends and their devices."""

import signal
from collections.abc import Sequence

from pytracer.analysis.model import Task
from pytracer.analysis.model.processes.devices import Device
from pytracer.analysis.model.processes.rendezvous import Participant
from pytracer.analysis.wording.quotes import first_line
from pytracer.common.launchers import program_of
from pytracer.common.message import _, _n
from pytracer.common.ranges import fold
from pytracer.trace.process import Ending, Process

_SIGNALS = {known.value: known.name for known in signal.Signals}


def ending(end: Ending) -> str:
    """The predicate of a sentence about a process."""
    if end.how == "exception":
        return _("raised {error}", error=first_line(end.text).rstrip("."))
    if end.how == "signal":
        if end.code not in _SIGNALS:
            return _("was killed by signal {number}", number=end.code)
        known = _SIGNALS[end.code]
        return _("was killed by {signal} (signal {number})", signal=known, number=end.code)
    if end.how == "vanished":
        return _("vanished, and no parent reported how")
    return _("exited cleanly") if end.clean else _("exited with status {code}", code=end.code)


def who(process: Process) -> str:
    """`rank 2 (node01, pid 4312)`"""
    header = process.header
    where = ", ".join(filter(None, [header.host, f"pid {header.pid}" if header.pid else ""]))
    subject = _("a process") if process.rank is None else f"rank {process.rank}"
    return _("{name} ({notes})", name=subject, notes=where) if where else subject


def name(task: Task) -> str:
    """`rank 2`, or `torchrun (pid 4312)`."""
    if task.rank is not None:
        return f"rank {task.rank}"
    program = program_of(task.command) or _("a process")
    return _("{name} ({notes})", name=program, notes=f"pid {task.pid}") if task.pid else program


def command(task: Task) -> str:
    return _("  command: {command}", command=first_line(" ".join(task.command)))


def stance(one: Participant, count: int = 1) -> str:
    """The predicate of a sentence about `count` like participants in a rendezvous."""
    if one.found_port_taken:
        return _("could not listen on port {port}: it is in use", port=one.port)
    if one.listens:
        return _n("listens on port {port}", "listen on port {port}", count, port=one.port)
    if not one.endpoint:
        return _n("waits", "wait", count)
    if ":" not in one.endpoint:
        return _n("waits at {store}", "wait at {store}", count, store=one.endpoint)
    if not one.task.snapshots:
        return _n("meets at {store}", "meet at {store}", count, store=one.endpoint)
    if one.dials:
        return _n("dials {store}", "dial {store}", count, store=one.endpoint)
    return _n("is connected to {store}", "are connected to {store}", count, store=one.endpoint)


def devices(found: Sequence[Device]) -> str:
    """`NPUs 4, 6 of node01`"""
    numbers = [own.number for own in found]
    listed = fold(sorted(map(int, numbers))) if all(map(str.isdecimal, numbers)) else None
    kind, listed = found[0].kind.upper(), listed or ", ".join(numbers)
    text = _n("{kind} {listed}", "{kind}s {listed}", len(found), kind=kind, listed=listed)
    return _("{devices} of {host}", devices=text, host=found[0].host) if found[0].host else text


def device(own: Device) -> str:
    """`GPU 6 of node01 (PCI 0000:e6:00.0, GPU-a6a6…)`"""
    known = ", ".join(filter(None, [own.bus and f"PCI {own.bus}", own.uuid]))
    return _("{name} ({notes})", name=devices([own]), notes=known) if known else devices([own])
