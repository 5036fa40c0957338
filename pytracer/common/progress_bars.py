"""Progress of long work, on a terminal only. The Python API and a job's collector stay silent."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_SHOWN_AFTER_SECONDS = 1.0
_enabled = False


def enable() -> None:
    global _enabled
    _enabled = sys.stderr is not None and sys.stderr.isatty()


@contextlib.contextmanager
def bar(what: str, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each amount done."""
    if not _enabled:
        yield lambda amount: None
        return
    from tqdm import tqdm

    options = {"unit": unit, "unit_scale": unit == "B", "delay": _SHOWN_AFTER_SECONDS}
    with tqdm(desc=what, total=total, leave=False, **options) as shown:
        yield shown.update


def counted(items: Collection[_Item], what: str, unit: str) -> Iterator[_Item]:
    with bar(what, len(items), unit) as advance:
        for item in items:
            yield item
            advance(1)
