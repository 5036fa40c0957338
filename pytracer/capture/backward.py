"""Tells the recorder which line called backward(), for autograd's own threads to inherit."""

from __future__ import annotations

import functools
from typing import Any

from pytracer.capture import native


def install(torch: Any) -> None:
    has_engine_entry = hasattr(torch.autograd, "_engine_run_backward")
    name = "_engine_run_backward" if has_engine_entry else "backward"
    original, library = getattr(torch.autograd, name), native.library()
    enter, leave = library.pytracer_enter_backward, library.pytracer_leave_backward

    @functools.wraps(original)  # not harmless.wrap, whose second frame every step would pay for
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        enter()
        try:
            return original(*args, **kwargs)
        finally:
            leave()

    setattr(torch.autograd, name, run_backward)
