"""Which frames of a stack are the user's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol, TypeVar

from pytracer.common.patterns import lazy_pattern

PLUMBING = ("python", "torch", "pytracer", "typing_extensions")
_INSTALLED = lazy_pattern(r"[/\\](?:site|dist)-packages[/\\]([^/\\.]+)")
_STANDARD = lazy_pattern(r"^<frozen |^<string>|/lib/python3\.\d+t?/")


class _InFile(Protocol):
    @property
    def file(self) -> str: ...


_Frame = TypeVar("_Frame", bound=_InFile)


def package_of(frame: _InFile) -> str | None:
    return package_of_file(frame.file)


@lru_cache(maxsize=4096)  # stacks have most of their files in common
def package_of_file(file: str) -> str | None:
    """The library that it belongs to, or None for the user's own code."""
    if "/pytracer/capture/" in file:
        return "pytracer"
    if installed := _INSTALLED.search(file):
        return installed[1]
    return "python" if _STANDARD.search(file) else None


def own_frames(stack: Sequence[_Frame]) -> list[_Frame]:
    """The user's frames. If the whole program is installed, those above torch."""
    for ignored in (None, PLUMBING, ("pytracer",)):
        packages = ((frame, package_of(frame)) for frame in stack)
        kept = [f for f, name in packages if name is None or (ignored and name not in ignored)]
        if kept:
            return kept
    return []
