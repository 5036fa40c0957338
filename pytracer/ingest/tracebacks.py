"""Python's tracebacks, also when several ranks print theirs at once."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytracer.ingest.voices import C10_HEADER, MARK, RECORD_START

_STEP = re.compile(
    r'Traceback\s*\(most\s*recent|(?:File\s*"|\u2502\s)([^"\u2502]{1,400}?)'  # Rich draws a box
    r'(?:",\s*line\s*|(?<=\.py):)(\d{1,9}),?\s*in\s*([\w<>.]{1,80})'
)
_MARK_BEFORE = re.compile(MARK.pattern + r"\s*\Z")
# Matched backwards from "Error": the rest of the class's name, then its modules.
_CLASS_REVERSED = re.compile(r"(?:\w*[A-Z])?(?:\.\w*[a-z_])*")
_IN_CODE = re.compile(r"""(?:["'(.]|\braise\s+|\bexcept\s+|nccl)\Z""")
_LOGGED_FRAME = re.compile(r"(?:\.py:\d+\]|\[\d+/\d+(?:_\d+)?\]|\[WARNING\])\s*\Z")
_SURVIVED = re.compile(
    r"Exception\s*ignored|Logging\s*error|Exception\s*in\s*thread|Error\s*in\s*atexit|"
    r"[Rr]etrying|[Ss]kipping|[Ff]alling\s*back|[Ii]gnoring"
)
_CHAINED = re.compile(r"(?:\s|\[rank\d+\]:)*(?:During\s*handling|The\s*above\s*exception)")
_TEXT_END = re.compile(
    rf"{RECORD_START.pattern}|{MARK.pattern}|(?<=\.)\s*\n|\n\s*\n|\n\s*\[|```|The\s*above\s*exc|"
    r"\n\s*(?:\d{4}-\d\d-|\d\d/\d\d/|\d\d:\d\d:|\(\w+\)\s|[\w.-]+@[\w.-]+[:\s]|[$+]\s|\{')|"
    r"CUDA\s*kernel\s*errors|Exception\s*raised\s*from"
)
_OF_A_LIBRARY = re.compile(r"\b(?:NPU|ACL|[NH]CCL|OPS)\b|Inner\s*error|acl(?:nn|rt)|Hccl|npu[A-Z]")
_BODY_END = re.compile(
    rf"Traceback\s*\(most|{C10_HEADER}|[EWI]\d{{4}}\s+\d\d:\d\d|RuntimeError:|Exception\s*raised|"
    r"\[(?:INFO|WARNING)\]|terminate\s*called|srun:|slurmstepd|During\s*handling"
)
# torch_npu's line after an error.
_OWN_PROCESS = re.compile(r"\s*\[ERROR\]\s*\S{1,30}\s*\(PID:\s*(\d{1,9}),")
_COMPILER_HELPER = "tbe/common/repository_manager"
_TEXT_CHARS, _BODY_CHARS = 500, 3000
_NEARBY_CHARS, _PREFIX_CHARS = 600, 80
_BREAK = re.compile(r"\n\s*(\S*)")
_REACH, _REACH_IF_MARKED = 1200, 20_000
_MOST_FRAMES = 40
_MOST_BARE = 200  # errors with no traceback and no rank, which a job may log by the million


@dataclass(frozen=True, slots=True)
class _Step:
    position: int
    frame: tuple[str, int, str] | None  # None for the line that opens a traceback


class Tracebacks:
    def __init__(self, text: str):
        self._text = text
        self._ended: set[int] = set()
        self._bare = 0

    def exception_at(self, start: int, end: int) -> tuple[dict[str, Any], int, int] | None:
        """Given the end of a class name: the exception's fields and extent, if it is one.

        Ask in the order of the text, since a traceback ends at its first exception.
        """
        text = self._text
        if mark := MARK.match(text, start):
            start = end - len(text[mark.end() : end].lstrip())
        elif name := _CLASS_REVERSED.match(text[max(0, start - 100) : start][::-1]):
            start -= name.end()
        if text[start:end] == "Error" or _IN_CODE.search(text, max(0, start - 12), start):
            return None
        steps = self._steps_before(start)
        if not steps and (mark or not text.startswith(":", end)):
            return None
        if text[start:end] == "Exception" and not text.startswith(":", end):
            return None
        self._bare += not steps
        if not steps and self._bare > _MOST_BARE and self._rank_at(start) is None:
            return None
        stop = _text_end(text, end) if text.startswith(":", end) else end
        self._ended.update(step.position for step in steps[-1:])
        stack = [step.frame for step in steps if step.frame]
        if any(_COMPILER_HELPER in frame[0] for frame in stack) and "EOF" in text[start:end]:
            return None  # it has only lost its rank
        body = self._body(start, stop) if _OF_A_LIBRARY.search(text, start, stop) else []
        fields = {
            "text": " ".join(text[start:stop].split()),
            "detail": " ".join(" ".join(text[slice(*piece)] for piece in body).split()),
            "stack": stack,
            # torch marks only what nothing caught.
            "unhandled": self._rank_at(start) is not None,
            "extent": (body[-1][1] if body else stop) - start,
            "chained": bool(_CHAINED.match(text, stop, stop + 200)),
            "survived": bool(steps) and self._was_only_logged(steps),
        }
        if own := _OWN_PROCESS.match(text, stop):
            fields["own_pid"] = int(own[1])
        return fields, start, stop

    def _body(self, start: int, stop: int) -> list[tuple[int, int]]:
        """The lines in which a library explains its error, without those of other ranks."""
        text, rank = self._text, self._rank_at(start)
        limit = min(len(text), stop + _BODY_CHARS)
        marks = list(MARK.finditer(text, stop, limit))
        starts, ends = [stop, *(m.end() for m in marks)], [*(m.start() for m in marks), limit]
        pieces = []
        for owner, begin, end in zip([rank, *(m[1] for m in marks)], starts, ends, strict=True):
            if owner == rank:
                other = _BODY_END.search(text, begin, end)
                pieces.append((begin, other.start() if other else end))
                if other:
                    break
        return pieces

    def _steps_before(self, position: int) -> list[_Step]:
        rank = self._rank_at(position)
        steps, reach = self._steps[rank], _REACH if rank is None else _REACH_IF_MARKED
        at = bisect_left(steps, position, key=lambda step: step.position)
        found: list[_Step] = []
        for step in reversed(steps[max(0, at - _MOST_FRAMES) : at]):
            if step.position in self._ended or position - step.position > reach:
                break
            found.insert(0, step)
            position = step.position
            if step.frame is None:
                break
        return found

    def _was_only_logged(self, steps: list[_Step]) -> bool:
        first, last = steps[0].position, steps[-1].position
        if _LOGGED_FRAME.search(self._text, max(0, last - 40), last):
            return True
        introduced = _SURVIVED.search(self._text, max(0, first - 200), first)
        return bool(introduced) and self._rank_at(first) is None

    def _rank_at(self, position: int) -> str | None:
        mark = _MARK_BEFORE.search(self._text, max(0, position - 32), position)
        return mark[1] if mark else None

    @cached_property
    def _steps(self) -> dict[str | None, list[_Step]]:
        steps: dict[str | None, list[_Step]] = defaultdict(list)
        for match in _STEP.finditer(self._text):
            file = match[1] and match[1].replace("\n", "")
            frame = (file, int(match[2]), match[3]) if file else None
            steps[self._rank_at(match.start())].append(_Step(match.start(), frame))
        return steps


def error_text(text: str, start: int) -> str:
    """An error's words on one line, to where another record starts."""
    return " ".join(text[start : _text_end(text, start)].split())


def _text_end(text: str, start: int) -> int:
    # An error's text can itself begin like a record, as in "RuntimeError: [ERROR] HCCL error".
    end = _TEXT_END.search(text, start + 4, start + _TEXT_CHARS)
    stop = end.start() if end else min(len(text), start + _TEXT_CHARS)
    if text.find("\n", start + 4, stop) < 0:
        return stop
    # Word wrap did not make a break if the next word would easily have fitted.
    nearby = max(0, start - _NEARBY_CHARS)
    widest = max(map(len, text[nearby : stop + _NEARBY_CHARS].split("\n")))
    for found in _BREAK.finditer(text, start + 4, stop):
        length = found.start() - max(text.rfind("\n", nearby, found.start()), nearby)
        if length + len(found[1]) + _PREFIX_CHARS < widest:
            return found.start()
    return stop
