"""Wraps and aligns text by the columns that it takes in a terminal: two for a Chinese character."""

import re
import unicodedata
from collections.abc import Sequence

from pytracer.common.patterns import lazy_pattern

# A line may break at a space or beside a Chinese character, but not between one and its marks.
_WORD = lazy_pattern(
    r"\s*[（“]*(?:[\u4e00-\u9fff]|[^\s\u4e00-\u9fff（“，。；：、）”]+|\S)[，。；：、）”]*"  # noqa: RUF001
)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in shown)


def wrapped(text: str, most: int, first_indent: str, indent: str) -> list[str]:
    """A word that is too long stays whole."""
    lines: list[str] = []
    for word in _WORD.findall(re.sub(r"\s", " ", text)):
        if not lines:
            lines.append(first_indent + word)
        elif width(lines[-1] + word) <= most:
            lines[-1] += word
        else:
            lines.append(indent + word.lstrip())
    return lines


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """An empty column takes no room."""
    columns = range(max(map(len, rows), default=0))
    widths = [max(width(row[i]) for row in rows if i < len(row)) for i in columns]
    padded = (
        [cell + " " * (room - width(cell)) for cell, room in zip(row, widths, strict=False) if room]
        for row in rows
    )
    return ["   ".join(cells).rstrip() for cells in padded]
