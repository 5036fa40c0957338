"""The phrases that findings are made of."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence
from itertools import groupby

from pytracer.analysis.matching import agreed_count
from pytracer.analysis.state import GroupState
from pytracer.ranges import name_ranks
from pytracer.trace.calls import Call
from pytracer.trace.process import Ending, Frame, Process
from pytracer.trace.vocabulary import NO_PEER, Dtype, Flag, Op, ReduceOp

_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")
_STANDARD = re.compile(r"^<frozen |^<string>|/lib/python3\.\d+t?/")
_OURS = re.compile(r"/pytracer/capture/")
_PLUMBING = ("python", "torch", "pytracer", "typing_extensions")
_MOST_FRAMES = 3


def package_of(frame: Frame) -> str | None:
    """The library that a frame belongs to, or None for the user's own code."""
    if _OURS.search(frame.file):
        return "pytracer"
    if installed := _INSTALLED.search(frame.file):
        return installed[1]
    return "python" if _STANDARD.search(frame.file) else None


def place(frame: Frame) -> str:
    return f"{os.path.basename(frame.file)}:{frame.line} in {frame.function}"


def own_frames(stack: Sequence[Frame]) -> list[Frame]:
    """The user's frames. If the whole program is installed, those above torch."""
    for ignored in (None, _PLUMBING, ("pytracer",)):
        packages = ((frame, package_of(frame)) for frame in stack)
        kept = [f for f, name in packages if name is None or (ignored and name not in ignored)]
        if kept:
            return kept
    return []


def describe_stack(stack: Sequence[Frame]) -> str:
    """`train.py:88 in step  >  moe.py:412 in route  >  (deepspeed, 9 frames)`"""
    own = own_frames(stack)[-_MOST_FRAMES:]
    if not own:
        return ""
    last = max(index for index, frame in enumerate(stack) if frame is own[-1])
    below = [name for name in map(package_of, stack[last + 1 :]) if name not in (None, "pytracer")]
    parts = [place(frame) for frame, _ in groupby(own)]
    if below:
        name = next((name for name in below if name not in _PLUMBING), below[-1])
        parts.append(f"({name}, {plural(len(below), 'frame')})")
    return "  >  ".join(parts)


def short_site(process: Process, site: int) -> str:
    own = own_frames(process.stack(site))
    return place(own[-1]) if own else ""


def describe_origin(process: Process, call: Call) -> str:
    """Where a call came from: its stack, or the log line that shows it."""
    return describe_stack(process.stack(call.site)) or process.quote(call.call)


def describe_group(group: GroupState) -> str:
    details = group.group
    side = f"the {details.backend} side of " if details.cpu_side else ""
    if details.description == "default_pg":
        return f"{side}the default group"
    noun = "group" if details.layer == "torch" else f"{details.layer.upper()} communicator"
    name = details.name if len(details.name) <= 12 else details.name[:8]
    description = "" if details.description == "graph replays" else details.description
    notes = [description, name_ranks(group.ranks, 4) if details.ranks else ""]
    known = ", ".join(filter(None, notes))
    return f"{side}{noun} {name}".rstrip() + (f" ({known})" if known else "")


def describe_position(group: GroupState, call: Call) -> str:
    """`all_reduce #4 of the default group`, or `recv from rank 3`."""
    if call.op == Op.COMM_DESTROY:
        return "destroy_process_group"
    if not call.op.is_point_to_point:
        op = "collective" if call.op == Op.UNKNOWN else str(call.op)
        op = "graph replay" if call.has(Flag.REPLAY) else op
        return f"{op} #{call.seq} of {describe_group(group)}"
    peer = group.rank_at(call.peer)
    whom = "any rank" if call.peer == NO_PEER else "a peer" if peer is None else f"rank {peer}"
    tag = f" with tag {call.tag}" if call.tag else ""
    where = "" if group.group.description == "default_pg" else f" in {describe_group(group)}"
    return f"{call.op} {'to' if call.op == Op.SEND else 'from'} {whom}{tag}{where}"


def describe_data(call: Call) -> str:
    count = agreed_count(call)
    count = call.count_in if count < 0 else count
    if count < 0:
        return "" if call.dtype == Dtype.UNKNOWN else str(call.dtype)
    return plural(count, "element") if call.dtype == Dtype.UNKNOWN else f"{count:,} x {call.dtype}"


def describe_options(group: GroupState, call: Call) -> str:
    options = []
    if call.reduce_op != ReduceOp.NONE:
        options.append(str(call.reduce_op))
    if call.peer != NO_PEER and call.op.is_collective:
        root = group.rank_at(call.peer)
        options.append(f"root {call.peer if root is None else root}")
    if call.splits and call.op != Op.ALL_TO_ALL:
        options.append(f"split {short_list(call.splits)}")
    return ", ".join(options)


def describe_ending(ending: Ending) -> str:
    """Completes a sentence that starts with the rank."""
    if ending.how == "exception":
        return f"raised {first_line(ending.text)}"
    if ending.how == "signal":
        return f"was killed by {signal_name(ending.code)}"
    if ending.how == "vanished":
        return "vanished, and no parent reported how"
    return "exited cleanly" if ending.clean else f"exited with status {ending.code}"


def signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} (signal {number})"
    except ValueError:
        return f"signal {number}"


def who(process: Process) -> str:
    """`rank 2 (node01, pid 4312)`"""
    header = process.header
    where = ", ".join(filter(None, [header.host, (header.pid and f"pid {header.pid}") or ""]))
    name = "a process" if process.rank is None else f"rank {process.rank}"
    return f"{name} ({where})" if where else name


def duration(nanoseconds: int) -> str:
    seconds = nanoseconds / 1e9
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def first_line(text: str, most: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= most else f"{line[: most - 6].rsplit(' ', 1)[0]} [...]"


def short_list(values: Sequence[int], most: int = 8) -> str:
    return f"[{', '.join(map(str, values[:most]))}{', ...' if len(values) > most else ''}]"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def verb(ranks: Sequence[int], singular: str, several: str) -> str:
    """`rank 3 waits`, or `ranks 0-2 wait`."""
    return f"{name_ranks(ranks)} {singular if len(set(ranks)) == 1 else several}"
