"""Which frames of a stack are the user's."""

import re
from collections.abc import Sequence

from pytracer.trace.events import Frame

PLUMBING = ("python", "torch", "pytracer", "typing_extensions")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")
_STANDARD = re.compile(r"^<frozen |^<string>|/lib/python3\.\d+t?/")


def package_of(frame: Frame) -> str | None:
    """The library that a frame belongs to, or None for the user's own code."""
    if "/pytracer/capture/" in frame.file:
        return "pytracer"
    if installed := _INSTALLED.search(frame.file):
        return installed[1]
    return "python" if _STANDARD.search(frame.file) else None


def own_frames(stack: Sequence[Frame]) -> list[Frame]:
    """The user's frames. If the whole program is installed, those above torch."""
    for ignored in (None, PLUMBING, ("pytracer",)):
        packages = ((frame, package_of(frame)) for frame in stack)
        kept = [f for f, name in packages if name is None or (ignored and name not in ignored)]
        if kept:
            return kept
    return []
