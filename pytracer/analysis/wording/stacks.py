"""Stacks and call sites, with the user's own frames first."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import groupby

from pytracer.analysis.model.processes.stack_location import own_line, since_fork
from pytracer.common.frames import PLUMBING, own_frames, package_of
from pytracer.common.message import _, _n
from pytracer.trace.calls import Call
from pytracer.trace.events import Frame
from pytracer.trace.process import Process
from pytracer.trace.snapshot import Snapshot

_MOST_FRAMES = 3
FULL_STACKS = ContextVar("full_stacks", default=False)


def place(frame: Frame) -> str:
    if not frame.line and not frame.file.endswith(".py"):  # native code, as gdb shows it
        return f"{frame.function} ({frame.file})" if frame.file else frame.function
    return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}"


def stack(frames: Sequence[Frame]) -> str:
    """`train.py:88 in step  >  moe.py:412 in route  >  (deepspeed, 9 frames)`"""
    if FULL_STACKS.get():
        return "  >  ".join(str(frame) for frame in frames if package_of(frame) != "pytracer")
    if not (own := own_frames(frames)[-_MOST_FRAMES:]):
        return ""
    last = max(index for index, frame in enumerate(frames) if frame is own[-1])
    below = [name for name in map(package_of, frames[last + 1 :]) if name not in (None, "pytracer")]
    parts = [place(frame) for frame, _repeats in groupby(own)]
    if below:
        name = next((name for name in below if name not in PLUMBING), below[-1])
        parts.append(
            _n("({name}, {count} frame)", "({name}, {count} frames)", len(below), name=name)
        )
    return "  >  ".join(parts)


def site(process: Process, id_: int) -> str:
    own = own_frames(process.stack(id_))
    return place(own[-1]) if own else ""


def origin(process: Process, call: Call) -> str:
    return stack(process.stack(call.site))


def source(process: Process, call: Call) -> str:
    """The line of evidence under a call: its stack, or the log line that shows it."""
    quote = process.quote(call.call)
    return at(origin(process, call)) or (quote and _("  logged in {quote}", quote=quote))


def came_from(process: Process, call: Call) -> str:
    where = origin(process, call)
    return where and _("Rank {rank} came from {place}", rank=process.rank, place=where)


def at(where: str) -> str:
    """The line of evidence under a sentence, or nothing."""
    return where and _("  at {place}", place=where)


def line(snapshot: Snapshot) -> str:
    return place(frame) if (frame := own_line(snapshot)) else ""


def path(snapshot: Snapshot | None) -> str:
    return stack(since_fork(snapshot.stack)) if snapshot else ""
