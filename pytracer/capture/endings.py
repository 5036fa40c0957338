"""Records the exception that ends a rank, by whichever road it leaves Python."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from pytracer.capture import native
from pytracer.capture.harmless import harmless, wrap
from pytracer.common.redaction import redact_text

_LONGEST_TEXT = 2000
_DEEPEST_STACK = 100


@cache
def watch() -> None:
    wrap(sys, "excepthook", _uncaught)
    wrap(sys, "exit", _exit_while_handling)
    wrap(os, "_exit", _exit_at_once)
    wrap(traceback, "print_exc", _printed_by_multiprocessing)
    # For an excepthook that the job installs later and that does not call the previous one.
    atexit.register(lambda: record(getattr(sys, "last_value", None)))


@harmless
def record(error: BaseException | None) -> None:
    if error is None or isinstance(error, SystemExit):
        return
    if not native.library().pytracer_recording() or hasattr(sys, "ps1"):
        return
    frames = list(traceback.walk_tb(error.__traceback__))[-_DEEPEST_STACK:]
    stack = [(frame.f_code.co_filename, line or 0, frame.f_code.co_name) for frame, line in frames]
    text = redact_text(f"{type(error).__name__}: {error}".removesuffix(": "))[:_LONGEST_TEXT]
    _record_once(text, tuple(stack), os.getpid())


@cache
def _record_once(text: str, stack: tuple[tuple[str, int, str], ...], pid: int) -> None:
    native.event("exception", text=text, stack=stack)


def _uncaught(original: Callable[..., Any], /, *exception: Any) -> Any:
    record(exception[1])
    return original(*exception)


def _exit_while_handling(original: Callable[..., Any], /, status: Any = None) -> Any:
    # `except Exception: report(); sys.exit(1)`, as in torch.multiprocessing.spawn.
    if status not in (None, 0):
        record(sys.exc_info()[1])
    return original(status)


def _exit_at_once(original: Callable[..., Any], /, status: int) -> Any:
    if isinstance(status, int):
        if status != 0:
            record(sys.exc_info()[1])
        native.library().pytracer_exiting(status & 0xFF)
    return original(status)


def _printed_by_multiprocessing(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if sys._getframe(2).f_code.co_name == "_bootstrap":
        record(sys.exc_info()[1])
    return original(*args, **kwargs)
