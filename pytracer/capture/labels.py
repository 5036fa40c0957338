"""Names for calls: the parameters that a collective serves, or a span."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from pytracer.capture import native
from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.parameter_names import summarize

Names = Iterable[str | None]

_MOST_LABELS = 1 << 16  # the journal lives in shared memory
_LONGEST_TEXT = 500
_MOST_SPAN_NAMES = 4096
_SPAN_NAME_SECONDS = 10
_recorded: set[int] = set()
_recent_spans: dict[int, float] = {}
_by_names: dict[int, int] = {}
os.register_at_fork(after_in_child=_recorded.clear)
os.register_at_fork(after_in_child=_recent_spans.clear)
os.register_at_fork(after_in_child=_by_names.clear)


def label(text: str) -> int:
    """The id to give `pytracer_set_label`. The text goes into the trace once."""
    id_ = native.label_id(text)
    if id_ not in _recorded and len(_recorded) < _MOST_LABELS:
        _recorded.add(id_)
        native.event("label", id=id_, text=text[:_LONGEST_TEXT])
    return id_


def span_label(text: str) -> int:
    """The disk cap drops a name with its last span, so a name that lives on is written again."""
    id_ = native.label_id(text)
    now = time.monotonic()
    if now - _recent_spans.get(id_, -math.inf) > _SPAN_NAME_SECONDS:
        if len(_recent_spans) >= _MOST_SPAN_NAMES:
            _recent_spans.clear()
        _recent_spans[id_] = now
        native.event("label", id=id_, text=text[:_LONGEST_TEXT])
    return id_


def label_collectives(owner: Any, function: str, served: Callable[..., Names]) -> None:
    """Labels what `owner.function` issues with the parameter names `served(*its arguments)`.

    Ranks with different labels are reported as a mismatch, so one unknown name means no label.
    """
    recorder = native.library()
    compiler = getattr(sys.modules["torch"], "compiler", None)
    is_compiling = getattr(compiler, "is_compiling", _never)

    def labelled(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not recorder.pytracer_recording():
            return original(*args, **kwargs)
        previous = recorder.pytracer_set_label(_name_parameters(served, args, kwargs) or 0)
        try:
            return original(*args, **kwargs)
        finally:
            recorder.pytracer_set_label(previous)

    wrap(owner, function, labelled)


def _never() -> bool:
    return False


@harmless
def _name_parameters(served: Callable[..., Names], args: Any, kwargs: Any) -> int:
    names = frozenset(served(*args, **kwargs))
    key = hash(names)  # a large model has too many sets to keep
    id_ = _by_names.get(key)
    if id_ is None:
        known = [name for name in names if name]
        id_ = label(summarize(known)) if known and len(known) == len(names) else 0
        if len(_by_names) >= _MOST_LABELS:
            _by_names.clear()
        _by_names[key] = id_
    return id_
