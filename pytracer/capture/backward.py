"""Tells the recorder which line called backward(), for autograd's own threads to inherit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytracer.capture import native
from pytracer.capture.harmless import wrap


def install(torch: Any) -> None:
    library = native.library()

    def run_backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        library.pytracer_enter_backward()
        try:
            return original(*args, **kwargs)
        finally:
            library.pytracer_leave_backward()

    has_engine_entry = hasattr(torch.autograd, "_engine_run_backward")
    wrap(torch.autograd, "_engine_run_backward" if has_engine_entry else "backward", run_backward)
