"""Reads a Python stack: is it in a collective, at a rendezvous, waiting for workers, or neither?"""

from __future__ import annotations

from collections.abc import Sequence

from pytracer.common.frames import own_frames, package_of
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.process import Frame
from pytracer.trace.snapshot import Snapshot

UNNAMED_COLLECTIVE = "collective"
_COLLECTIVE = lazy_pattern(
    r"_?(all_reduce|all_gather|all_to_all|reduce_scatter|broadcast|reduce|gather|scatter|barrier"
    r"|monitored_barrier|send|recv)(_\w+)?"
)
_NATIVE_WAIT = lazy_pattern(
    r"c10d::.*(Work|Reducer).*(wait|finalize_backward)|gloo::.*wait|c10d::ProcessGroup\w+::(barrier|all)"
)
_WORKER_PLUMBING = lazy_pattern(
    r"/(multiprocess(ing)?|concurrent/futures|torch/utils/data|joblib|loky)/|/subprocess\.py$"
    r"|/datasets/utils/py_utils\.py$"
)
_WAITING = lazy_pattern(r"/(threading|queue|selectors|socket|contextlib)\.py$")


def c10d_function(stack: Sequence[Frame]) -> str:
    """The outermost function of torch.distributed that the stack ends in."""
    found = ""
    for frame in reversed(stack):
        if frame.file.endswith("distributed/distributed_c10d.py"):
            found = frame.function
        elif package_of(frame) is None:
            break
    return found


def collective_in(snapshot: Snapshot) -> str:
    """What the main thread waits in, or "" if it is in host code."""
    if found := _COLLECTIVE.fullmatch(c10d_function(snapshot.stack)):
        return found[1]
    waits = any(_NATIVE_WAIT.search(symbol) for symbol, _ in snapshot.native)
    return UNNAMED_COLLECTIVE if waits else ""


def waits_for_workers(stack: Sequence[Frame]) -> bool:
    inner = (f for f in reversed(since_fork(stack)) if not _WAITING.search(f.file))
    frame = next((frame for frame in inner if package_of(frame) != "pytracer"), None)
    return frame is not None and bool(_WORKER_PLUMBING.search(frame.file))


def since_fork(stack: Sequence[Frame]) -> Sequence[Frame]:
    """A forked worker's stack begins with the frames that its parent had."""
    starts = [
        index
        for index, frame in enumerate(stack)
        if frame.function == "_bootstrap" and frame.file.endswith("/process.py")
    ]
    return stack[starts[-1] :] if starts else stack


def own_line(snapshot: Snapshot) -> Frame | None:
    return next(reversed(own_frames(since_fork(snapshot.stack))), None)
