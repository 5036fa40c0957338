"""`pytracer.step()` and `pytracer.span()`. Both do nothing in a process that is not recording."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pytracer.capture import native
from pytracer.capture.activation import is_active
from pytracer.capture.labels import label
from pytracer.trace.vocabulary import Layer, Mark, Op

_MOST_WITHDRAWN = 1024
_inferred_steps: list[int] = []
_steps_are_explicit = False
os.register_at_fork(after_in_child=_inferred_steps.clear)


def step() -> None:
    global _steps_are_explicit
    if not is_recording():
        return
    if not _steps_are_explicit:
        _steps_are_explicit = True
        _withdraw_inferred_steps()
    _mark_step()


def inferred_step() -> None:
    """Marks the end of a step, unless the program marks its own."""
    if not _steps_are_explicit:
        call = _mark_step()
        if len(_inferred_steps) <= _MOST_WITHDRAWN:
            _inferred_steps.append(call)


@contextmanager
def span(name: str) -> Iterator[None]:
    if not is_recording():
        yield
        return
    call = _begin(Op.SPAN, label(str(name)))
    try:
        yield
    finally:
        native.library().pytracer_mark(call, Mark.DONE, 0)


def is_recording() -> bool:
    """False inside code that torch.compile traces, where a native call would break the graph."""
    if _is_compiling():
        return False
    return is_active() and bool(native.library().pytracer_recording())


def _is_compiling() -> bool:
    # Only Dynamo's own tracing counts: `is_compiling` is also true while another thread compiles.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    if compiler is not None and hasattr(compiler, "is_dynamo_compiling"):
        return bool(compiler.is_dynamo_compiling())
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and hasattr(dynamo, "is_compiling") and bool(dynamo.is_compiling())


def _withdraw_inferred_steps() -> None:
    """The optimizer has usually stepped before the first `step()`, which must still be step 1."""
    if len(_inferred_steps) <= _MOST_WITHDRAWN:
        for call in _inferred_steps:
            native.library().pytracer_reject(call, native.new_call(Layer.HOST, Op.STEP))


def _mark_step() -> int:
    call = _begin(Op.STEP, 0)
    native.library().pytracer_mark(call, Mark.DONE, 0)
    return call


def _begin(op: Op, label_id: int) -> int:
    recorder = native.library()
    previous = recorder.pytracer_set_label(label_id)
    call: int = recorder.pytracer_begin(native.new_call(Layer.HOST, op))
    recorder.pytracer_set_label(previous)
    return call
