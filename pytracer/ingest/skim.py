"""Chooses the parts of a log that are worth parsing, so that its size hardly matters.

Both ends are read in full. In between, RE2 (through Arrow) finds the lines that hold a cue.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytracer.ingest.messages import ALARM_CUES, POSITION_CUES, SURE_CUES
from pytracer.ingest.streams import CHUNK_BYTES
from pytracer.trace.calls import Column

_HEAD_BYTES = CHUNK_BYTES
_TAIL_BYTES = 2 * CHUNK_BYTES
_BEFORE, _AFTER = 2500, 1500  # bytes of context: a traceback precedes its error
_OVERLAP = _BEFORE + _AFTER
# How much of the middle is parsed.
_FREE_BYTES, _BYTES_FOR_ANY_ERROR, _MOST_BYTES = 2 * CHUNK_BYTES, 4 * CHUNK_BYTES, 7 * CHUNK_BYTES
_MOST_POSITIONS = 1 << 15
_ALIKE = 8
_MOST_LINES_PER_CHUNK = 1 << 15
_WEIGHTS = bytes(0 if chr(byte) in "0123456789abcdef" else byte * 167 % 251 for byte in range(256))


@dataclass(frozen=True, slots=True)
class Excerpt:
    data: bytes
    first_line: int
    seen: int  # how many bytes at its start are only context, from the previous excerpt
    in_full: bool  # False when it was chosen for a cue, so its surroundings are not read
    is_last: bool = False
    line_numbers: Sequence[int] = ()  # if its lines were picked one by one


class Skimmer:
    def __init__(self) -> None:
        self.skimmed = False  # some of the log was only searched for cues
        self.overflowed = False  # some lines with a cue were not parsed
        self._line = 1
        self._context = b""
        self._spent = self._positions = 0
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
        repeats_dropped = self._spent >= _FREE_BYTES
        for start, end in self._windows(data):
            line += data.count(b"\n", counted, start)
            counted = start
            yield Excerpt(data[start:end], line, max(0, whole.seen - start), False)
        if repeats_dropped and self._positions < _MOST_POSITIONS and b"Rank " in data:
            yield self._position_lines(whole)

    def _position_lines(self, whole: Excerpt) -> Excerpt:
        """Watchdogs' lines differ only in their numbers, yet each counts. They need no context."""
        starts, ends = _lines_with_cues(whole.data, POSITION_CUES)
        wanted = (ends - starts < _AFTER) & (ends > whole.seen)
        starts, ends = starts[wanted], ends[wanted]
        self._positions += len(starts)
        data = b"".join(whole.data[start:end] for start, end in zip(starts, ends, strict=True))
        numbers = whole.first_line + np.searchsorted(_line_ends(whole.data), starts, "right")
        return Excerpt(data, whole.first_line, 0, False, line_numbers=numbers.tolist())

    def _windows(self, data: bytes) -> list[list[int]]:
        windows: list[list[int]] = []
        for start, end in self._wanted_lines(data):
            if self._spent >= _MOST_BYTES:
                self.overflowed = True
                break
            start, end = _line_start(data, max(0, start - _BEFORE)), end + _AFTER
            if not windows or start > windows[-1][1]:
                windows.append([start, start])
            self._spent += end - windows[-1][1]
            windows[-1][1] = end
        return windows

    def _wanted_lines(self, data: bytes) -> list[tuple[int, int]]:
        """As the budget runs out, repeated errors go first, then those that anyone may log."""
        narrowed = self._spent >= _BYTES_FOR_ANY_ERROR
        starts, ends = _lines_with_cues(data, SURE_CUES if narrowed else ALARM_CUES)
        if len(starts) and self._spent >= _FREE_BYTES:
            shapes, rows = np.unique(_shapes_of(data, starts, ends), return_index=True)
            self._shapes.update(shapes.tolist())
            rows = np.sort(rows[[self._shapes[shape] <= _ALIKE for shape in shapes.tolist()]])
            self.overflowed |= len(rows) < len(starts)
            starts, ends = starts[rows], ends[rows]
        self.overflowed |= narrowed
        return list(zip(starts.tolist(), ends.tolist(), strict=True))


def _line_start(data: bytes, position: int) -> int:
    """The start of the line at `position`, unless that is far away."""
    nearby = max(0, position - _AFTER)
    return data.rfind(b"\n", nearby, position) + 1 or nearby


def _line_ends(data: bytes) -> Column:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1


def _lines_with_cues(data: bytes, cues: str) -> tuple[Column, Column]:
    """Where they start and end."""
    import pyarrow as pa  # slow to load, and only a large log gets here
    import pyarrow.compute as pc

    ends = _line_ends(data)
    ends = ends[:: 1 + len(ends) // _MOST_LINES_PER_CHUNK]  # very short lines go together
    bounds = np.concatenate([[0], ends, [len(data)]]).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
    rows = np.flatnonzero(pc.match_substring_regex(lines, cues).to_numpy(zero_copy_only=False))
    return bounds[rows], bounds[rows + 1]


def _shapes_of(data: bytes, starts: Column, ends: Column) -> Column:
    """Lines that differ only in their numbers have one shape."""
    weights = np.frombuffer((data + b"0").translate(_WEIGHTS), np.uint8)
    return np.add.reduceat(weights, np.stack([starts, ends], 1).ravel(), dtype=np.uint32)[::2]
