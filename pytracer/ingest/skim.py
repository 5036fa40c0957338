"""Chooses the parts of a log that are worth parsing, so that its size hardly matters.

Both ends are read in full. In between, RE2 (through Arrow) finds the lines that hold a cue.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytracer.ingest.messages import ALARM_CUES
from pytracer.ingest.streams import CHUNK_BYTES

_HEAD_BYTES = 2 * CHUNK_BYTES
_TAIL_BYTES = 2 * CHUNK_BYTES
_BEFORE, _AFTER = 2500, 1500  # bytes of context: a traceback precedes its error
_OVERLAP = _BEFORE + _AFTER
_FREE_BYTES = 10 * CHUNK_BYTES  # after this much, only lines of a new shape are parsed
_MOST_BYTES = 16 * CHUNK_BYTES
_ALIKE_LINES = 32
_MOST_LINES_PER_CHUNK = 8192
_SHAPE_BYTES = 300
_VARYING = b"0123456789abcdef"


@dataclass(frozen=True, slots=True)
class Excerpt:
    data: bytes
    first_line: int
    seen: int  # how many bytes at its start are only context, from the previous excerpt
    in_full: bool  # False when it was chosen for a cue, so its surroundings are not read
    is_last: bool = False


class Skimmer:
    def __init__(self) -> None:
        self.skimmed = False  # some of the log was only searched for cues
        self.lines_skipped = 0  # lines with a cue that were not parsed
        self._line = 1
        self._context = b""
        self._spent = 0
        self._shapes: Counter[int] = Counter()

    def excerpts(self, chunks: Iterator[bytes]) -> Iterator[Excerpt]:
        held: deque[bytes] = deque()
        held_bytes = passed = 0
        for chunk in chunks:
            held.append(chunk)
            held_bytes += len(chunk)
            while held_bytes - len(held[0]) >= _TAIL_BYTES:
                oldest = held.popleft()
                held_bytes -= len(oldest)
                excerpt = self._advance(oldest, is_last=False)
                yield from [excerpt] if passed < _HEAD_BYTES else self._around_cues(excerpt)
                passed += len(oldest)
        yield self._advance(b"".join(held), is_last=True)

    def _advance(self, chunk: bytes, is_last: bool) -> Excerpt:
        data = self._context + chunk
        excerpt = Excerpt(data, self._line, len(self._context), True, is_last)
        start = _line_start(data, max(0, len(data) - _OVERLAP))
        self._line += data.count(b"\n", 0, start)
        self._context = data[start:]
        return excerpt

    def _around_cues(self, whole: Excerpt) -> Iterator[Excerpt]:
        self.skimmed = True
        data, line, counted = whole.data, whole.first_line, 0
        for start, end in self._windows(data):
            line += data.count(b"\n", counted, start)
            counted = start
            yield Excerpt(data[start:end], line, max(0, whole.seen - start), False)

    def _windows(self, data: bytes) -> list[list[int]]:
        windows: list[list[int]] = []
        for start, end in _lines_with_cues(data):
            if not self._is_wanted(data[start : min(end, start + _SHAPE_BYTES)]):
                self.lines_skipped += 1
                continue
            start, end = _line_start(data, max(0, start - _BEFORE)), end + _AFTER
            if not windows or start > windows[-1][1]:
                windows.append([start, start])
            self._spent += end - windows[-1][1]
            windows[-1][1] = end
        return windows

    def _is_wanted(self, line: bytes) -> bool:
        if self._spent >= _MOST_BYTES:
            return False
        shape = hash(line.translate(None, _VARYING))
        self._shapes[shape] += 1
        return self._spent < _FREE_BYTES or self._shapes[shape] <= _ALIKE_LINES


def _line_start(data: bytes, position: int) -> int:
    """The start of the line at `position`, unless that is far away."""
    nearby = max(0, position - _AFTER)
    return data.rfind(b"\n", nearby, position) + 1 or nearby


def _lines_with_cues(data: bytes) -> list[tuple[int, int]]:
    import pyarrow as pa  # slow to load, and only a large log gets here
    import pyarrow.compute as pc

    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    ends = ends[:: 1 + len(ends) // (4 * _MOST_LINES_PER_CHUNK)]  # very short lines go together
    bounds = np.concatenate([[0], ends, [len(data)]]).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
    found = pc.match_substring_regex(lines, ALARM_CUES)
    rows = np.flatnonzero(found.to_numpy(zero_copy_only=False))
    rows = rows[:: 1 + len(rows) // _MOST_LINES_PER_CHUNK]
    return list(zip(bounds[rows].tolist(), bounds[rows + 1].tolist(), strict=True))
