"""Keeps our Python code from changing what the job does."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar

from pytracer.capture import native

P = ParamSpec("P")
R = TypeVar("R")


def harmless(function: Callable[P, R]) -> Callable[P, R | None]:
    """A failure in `function` becomes the process's one warning, and None."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            warn_of(function.__name__, error)
            return None

    return guarded


def warn_of(step: str, error: Exception) -> None:
    native.warn(f"the trace will be incomplete: {step} failed: {error!r}")


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replaces `owner.name`, if there is one, so that it runs `around(original, *arguments)`."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def hide_from_dynamo() -> None:
    """After a graph break, torch.compile would try to compile our functions too."""
    evaluator = getattr(getattr(sys.modules["torch"]._C, "_dynamo", None), "eval_frame", None)
    if evaluator is None:
        return
    ours = [m for name, m in sys.modules.copy().items() if name.partition(".")[0] == "pytracer"]
    for code in (code for module in ours for code in _code_of(module)):
        if hasattr(evaluator, "set_code_exec_strategy"):
            actions = evaluator._FrameAction.SKIP, evaluator._FrameAction.DEFAULT
            evaluator.set_code_exec_strategy(code, evaluator._FrameExecStrategy(*actions))
        else:
            evaluator.skip_code(code)


def _code_of(module: ModuleType) -> Iterator[CodeType]:
    values = list(vars(module).values())
    classes = [v for v in values if isinstance(v, type) and v.__module__ == module.__name__]
    values += [member for owner in classes for member in vars(owner).values()]
    values += [value.__wrapped__ for value in values if "__wrapped__" in dir(value)]
    pending = [
        value.__code__
        for value in values
        # Not by __module__: a @contextmanager has ours, but its code is shared with the job's.
        if isinstance(value, FunctionType) and value.__globals__ is vars(module)
    ]
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield code
