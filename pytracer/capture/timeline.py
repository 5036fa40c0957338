"""`pytracer.step()` and `pytracer.span()`. Both do nothing in a process that is not recording."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytracer.capture import native
from pytracer.capture.activation import is_active
from pytracer.capture.labels import label
from pytracer.trace.vocabulary import Layer, Mark, Op


def step() -> None:
    """Marks the end of a training step."""
    if _is_recording():
        native.library().pytracer_mark(_begin(Op.STEP, 0), Mark.DONE, 0)


@contextmanager
def span(name: str) -> Iterator[None]:
    """Names a stretch of the timeline."""
    if not _is_recording():
        yield
        return
    call = _begin(Op.SPAN, label(str(name)))
    try:
        yield
    finally:
        native.library().pytracer_mark(call, Mark.DONE, 0)


def _is_recording() -> bool:
    return is_active() and bool(native.library().pytracer_recording())


def _begin(op: Op, label_id: int) -> int:
    recorder = native.library()
    previous = recorder.pytracer_set_label(label_id)
    call: int = recorder.pytracer_begin(native.new_call(Layer.HOST, op))
    recorder.pytracer_set_label(previous)
    return call
