"""A stretch of a log with colours, prefixes and line numbers taken off, ready to be searched."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from pytracer.ingest.prefixes import labels_of, last_speaker_in, without_prefixes
from pytracer.ingest.skim import Excerpt
from pytracer.ingest.streams import decode

# Pasting often loses the escape byte of a colour code, or spells it out.
_COLOUR = re.compile(
    r"\x1b\[[0-9;?]{0,24}[@-~]|\x1b\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|"
    r"(?:\^\[|\\x1b|\\033|\\u001b|#033|[\ufffd\u241b])?\[\d{1,2}(?:;\d{1,3}){0,4}m(?![\]\d]|s\b)"
)
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\ufeff\ufffd]")
_SPACES = re.compile("[\r\x0b\x0c\xa0\u2028\u2029\u202f\u3000]")
_PADDING = re.compile("         +")
_LINKED_NUMBER = re.compile(r"https://github\.com/[\w.-]{1,80}/[\w.-]{1,100}/(?:issues|pull)/")
# What HTML, Markdown, JSON and word processors make of a character.
_SPELLINGS = {
    **{"&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'", "&#x27;": "'", "&nbsp;": " "},
    **{"&amp;": "&", r"\_": "_", r"\[": "[", r"\]": "]", r"\"": '"'},
    **{"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'"},
}
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
_DOCKER_JSON = re.compile(r'\{"log": ?"|\\n"(?:, ?"stream":[^{}\n]{0,80})?\}')
_TIME = re.compile(r"(?:\d{4}[-/](\d\d)[-/](\d\d)|[EWI](\d\d)(\d\d))[T _](\d\d):(\d\d):(\d\d)")
_NARROWEST_WRAP = 40
_HEAD_CHARS, _TIME_REACH, _GLUED_REACH = 10, 200, 2000
_BORDERS = "|+\u2502"
_ANY_DIGIT = str.maketrans("123456789", "000000000")


class Passage:
    """`text` is searched as a whole, so that it does not matter where lines were broken."""

    def __init__(self, excerpt: Excerpt):
        context = _plain(decode(excerpt.data[: excerpt.seen]))
        self._raw = (context + _plain(decode(excerpt.data[excerpt.seen :]))).split("\n")
        lines = without_prefixes(self._raw)
        broken = _broken_rows(self._raw)
        for row in broken:  # the rest of a line has no prefix, whatever it looks like
            lines[row + 1] = self._raw[row + 1]
        pieces = [
            _PADDING.sub("  ", line) + ("" if row in broken else "\n")
            for row, line in enumerate(lines)
        ]
        self.text, self._lines = "".join(pieces), lines
        self._starts = [0, *accumulate(map(len, pieces))]
        first = excerpt.first_line
        self._numbers = excerpt.line_numbers or range(first, first + len(lines))
        row = context.count("\n")
        cut = len(context) - context.rfind("\n") - (len(self._raw[row]) + 2 - len(pieces[row]))
        self.seen = self._starts[row] + max(0, cut)  # what ends before this was already read

    def line_number(self, position: int) -> int:
        return self._numbers[min(self._row(position), len(self._numbers) - 1)]

    def line_start(self, position: int) -> int:
        return self._starts[self._row(position)]

    def labels(self, position: int) -> dict[str, str]:
        row = self._row(position)
        raw, start = self._raw[row], self._starts[row]
        removed = raw[: max(0, len(raw) - len(self._lines[row]))]
        before = self.text[max(start, position - _GLUED_REACH) : position]
        return labels_of(raw) | last_speaker_in(f"{removed} {before}")

    def time(self, position: int) -> int:
        """Seconds into the year, counting 31 days a month; 0 if no time stands near."""
        row = self._row(position)
        own = self.text[max(0, position - _TIME_REACH) : position]
        found = _TIME.findall(own) or _TIME.findall(self._raw[row], 0, _TIME_REACH)
        if not found:
            return 0
        month, day, hours, minutes, seconds = (int(part) for part in found[-1] if part)
        return (((month * 31 + day) * 24 + hours) * 60 + minutes) * 60 + seconds

    def stamp(self, position: int) -> str:
        """The time on its line, as it is written."""
        found = _TIME.search(self._raw[self._row(position)], 0, _TIME_REACH)
        return found[0].lstrip("EWI") if found else ""

    def _row(self, position: int) -> int:
        return min(bisect_right(self._starts, position), len(self._raw)) - 1


def _plain(text: str) -> str:
    if "\x1b" in text or "[0m" in text or "[0;0m" in text:
        text = _COLOUR.sub("", text)
    if '\\n"' in text:
        text = _ESCAPED_SPACE.sub(" ", _DOCKER_JSON.sub("", text))
    for spelling, character in _SPELLINGS.items():
        text = text.replace(spelling, character)
    text = _LINKED_NUMBER.sub("#", text.replace("\r\n", "\n"))
    return _SPACES.sub(" ", _INVISIBLE.sub("", text))


def _broken_rows(lines: list[str]) -> set[int]:
    """Those that a terminal broke at its edge, even inside a word.

    Lines of one format have one length too, but then the next starts as a whole line does.
    """
    width = _edge(lines)
    full = {row for row, line in enumerate(lines[:-1]) if len(line) == width and _may_be_cut(line)}
    full -= {row for row in full if _share_labels(lines[row], lines[row + 1])}
    if not full:
        return set()
    heads = {_head(line) for row, line in enumerate(lines) if row - 1 not in full}
    broken = {row for row in full if _head(lines[row + 1]) not in heads}
    unlike = [row for row in broken if _head(lines[row + 1]) != _head(lines[row])]
    return broken if 2 * len(unlike) > len(full) else set()


def _share_labels(line: str, following: str) -> bool:
    labels = labels_of(following)
    return bool(labels) and labels == labels_of(line)


def _may_be_cut(line: str) -> bool:
    """Padded lines and the rows of a table have one width too."""
    return line[-3:] != "   " and not (line[0] in _BORDERS and line[-1] in _BORDERS)


def _head(line: str) -> str:
    return line[:_HEAD_CHARS].translate(_ANY_DIGIT)


def _edge(lines: list[str]) -> int:
    lengths = Counter(len(line) for line in lines if len(line) >= _NARROWEST_WRAP)
    for width, count in lengths.most_common(8):
        longer = sum(n for length, n in lengths.items() if length > width)
        if count >= 2 and longer <= count // 4:
            return width
    return -1
