"""Sets of ranks as text: `0-9, 11-15`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

MAX_RANKS = 1 << 22
_NUMBER = re.compile(r"[0-9]{1,9}")


def fold(numbers: Iterable[int]) -> str:
    """Every number, in the given order, with ascending runs folded."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


@lru_cache(maxsize=8192)
def unfold(text: str) -> tuple[int, ...]:
    """The inverse of `fold`. Cached, so that all members of a group share one tuple."""
    numbers: list[int] = []
    for run in filter(None, text.split(",")):
        first, _, last = run.partition("-")
        span = range(int(first), int(last or first) + 1)
        if len(numbers) + len(span) > MAX_RANKS:
            raise ValueError(f"more than {MAX_RANKS} ranks")
        numbers.extend(span)
    return tuple(numbers)


def shifted(text: str, by: int) -> str:
    return _NUMBER.sub(lambda number: str(int(number[0]) + by), text)


def first_and_shape(text: str) -> tuple[int, str]:
    """Sets have the same shape if a shift turns one into the other."""
    first = int(found[0]) if (found := _NUMBER.search(text)) else 0
    return first, shifted(text, -first)
