"""`step`, `span` and `expected_pause`, which do nothing in a process that is not recording."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pytracer.capture import native
from pytracer.capture.activation import is_active
from pytracer.capture.labels import span_label
from pytracer.trace.vocabulary import Layer, Mark, Op

_MOST_WITHDRAWN = 1024
_inferred_steps: list[int] = []
_steps_are_explicit = False
_pauses = itertools.count(1)
_LONGEST_PAUSE_SECONDS = 1e8
os.register_at_fork(after_in_child=_inferred_steps.clear)


def step() -> None:
    global _steps_are_explicit
    if not is_recording():
        return
    if not _steps_are_explicit:
        _steps_are_explicit = True
        _withdraw_inferred_steps()
    native.library().pytracer_step()


def inferred_step() -> None:
    """Marks the end of a step, unless the program marks its own."""
    if not _steps_are_explicit:
        call = native.library().pytracer_step()
        if call and len(_inferred_steps) <= _MOST_WITHDRAWN:
            _inferred_steps.append(call)


@contextmanager
def span(name: str) -> Iterator[None]:
    if not is_recording():
        yield
        return
    recorder = native.library()
    previous = recorder.pytracer_set_label(span_label(str(name)))
    call = recorder.pytracer_begin(native.new_call(Layer.HOST, Op.SPAN))
    recorder.pytracer_set_label(previous)
    try:
        yield
    finally:
        recorder.pytracer_mark(call, Mark.DONE, 0)


@contextmanager
def expected_pause(name: str, seconds: float) -> Iterator[None]:
    if not seconds >= 0:  # also when nothing records, so that tracing changes no outcome
        raise ValueError(f"expected_pause needs a number of seconds, not {seconds!r}")
    if not is_recording():
        yield
        return
    id_, allowed = next(_pauses), float(min(seconds, _LONGEST_PAUSE_SECONDS))
    native.event("pause", id=id_, state="began", text=str(name)[:200], seconds=allowed)
    try:
        with span(name):
            yield
    finally:
        native.event("pause", id=id_, state="ended")


def is_recording() -> bool:
    if is_compiling():
        return False
    return is_active() and bool(native.library().pytracer_recording())


def is_compiling() -> bool:
    """True inside code that torch.compile traces, where a native call would break the graph."""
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
