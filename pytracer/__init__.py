"""Names the rank, the collective and the line behind a distributed training hang.

Importing this starts nothing, and loads nothing outside the standard library until a trace is
read: the traced job imports it too.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # importing typing would slow every Python process of a traced job
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from pytracer.api import Report, analyze, load
    from pytracer.capture.activation import start
    from pytracer.common.errors import PytracerError
    from pytracer.trace.trace import Trace

__version__ = "0.1.0"
__all__ = [
    "PytracerError",
    "Report",
    "Trace",
    "analyze",
    "expected_pause",
    "load",
    "span",
    "start",
    "step",
]

_HOMES = {
    "PytracerError": "common.errors",
    "Report": "api",
    "Trace": "trace.trace",
    "analyze": "api",
    "load": "api",
    "start": "capture.activation",
}


# These are called from compiled code, where torch 2.1 does not ask a module's __getattr__.
def step() -> None:
    """Marks the end of a training step, in place of the marks that optimizers make."""
    from pytracer.capture import timeline

    timeline.step()


def span(name: str) -> AbstractContextManager[None]:
    """Names a stretch of the timeline: `with pytracer.span("forward"): ...`"""
    from pytracer.capture import timeline

    return timeline.span(name)


def expected_pause(name: str, seconds: float) -> AbstractContextManager[None]:
    """Holds off stall verdicts and aborts: `with pytracer.expected_pause("eval", 900): ...`"""
    from pytracer.capture import timeline

    return timeline.expected_pause(name, seconds)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'pytracer' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"pytracer.{_HOMES[name]}"), name)
    return value
