"""What launchers, log collectors and web pages put in front of a line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from pytracer.ingest.voices import C10_HEADER, MARK

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[ ]?[+-]\d\d:?\d\d|[ ]UTC)?"
_TIME = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T _]\d\d:\d\d(?!:\d)|(?:\d{{4}}[-/]\d\d[-/]\d\d[T _]|"
    rf"(?:[A-Z][a-z]{{2}}[ ]+){{1,2}}\d\d?[ ])?{_CLOCK})"
)
PREFIX = re.compile(
    rf"""[ \t]{{0,80}}(?:
      (?P<mark>\[rank\d{{1,7}}\]:)                          # torch; kept
    | \[\d{{1,9}},(?P<mpi>\d{{1,7}})\]<std(?:out|err)>:     # mpirun --tag-output
    | \[[A-Za-z_]{{1,20}}(?<!rank)(?P<local>\d{{1,3}})\]:   # torchrun --tee
    | \((?P<actor>[\w.<>]{{1,80}})?[ ]?(?:rank=\d{{1,7}}[ ])?pid=(?P<pid>\d{{1,9}})
      (?:,[ ]ip=(?P<ip>[\w.:]{{1,45}}))?[^()\n]{{0,60}}\)       # Ray
    | \[pod/[^\]\s]{{1,200}}\] | \[std(?:out|err)\] | std(?:out|err)(?:[ ][FP][ ]|:)  # kubectl
    | \[{_TIME}\]:?
    | {_TIME}(?::|[ ]\|)?(?=\s|$)
    | (?P<task>\d{{1,7}}):(?=\s|$)                          # srun --label
    | (?P<host>(?=[a-z.-]{{0,60}}\d|localhost|master|worker)[a-z0-9][a-z0-9.-]{{0,62}})
      (?::|[ ]{{1,40}}\|)(?=\s|$)                           # pdsh, docker compose
    | >(?=\s)                                               # a quotation
    )""",
    re.VERBOSE,
)
_LINE_NUMBER = re.compile(
    r"[ \t]{0,80}(\d{1,9})(?:[ \t]{0,8}[|\u2502\u2192](?!.*\u2502$)|\.?[ \t]|$)"  # not a box's side
)
_DISTINCT = re.compile(r"\[default\d{1,3}\]:|\([\w.<>]{0,80} ?pid=\d+[^()]{0,90}\)(?! world_rank)")
_MOST_PREFIXES = 12
_GLUED_CHARS, _DISTINCT_CHARS = 400, 8
_SAMPLE_LINES, _LONGEST_PREFIX = 500, 160
_NUMBERED_WORD = re.compile(r"(?<![^\W_])[^\W_]{0,63}\d[^\W_]*")
_KNOWN_START = re.compile(
    rf'{MARK.pattern}|{C10_HEADER}|Traceback \(most|File "|[EWI]\d{{4}} \d\d:\d\d|\[ERROR\] HCCL\('
    r"|Job summary|Thread \d|Process \d+:"
)
_NO_PREFIX = re.compile(r"NCCL|HCCL|Error|what\(\)|%\||:0:0 \[0\]")


def without_prefixes(lines: list[str]) -> list[str]:
    """Only torch's `[rankN]:` stays."""
    return _without_common_prefix(_without_numbers([_stripped(line) for line in lines]))


def labels_of(line: str) -> dict[str, str]:
    """What the launchers' prefixes say of a line: `mpi`, `task`, `local`, `host`, and Ray's."""
    return {name: value for m in _prefixes(line) for name, value in m.groupdict().items() if value}


def last_speaker_in(text: str) -> dict[str, str]:
    """These prefixes are told anywhere: behind an unknown one, or in lines that were glued."""
    starts = [match.start() for match in _DISTINCT.finditer(text)]
    found = PREFIX.match(text, starts[-1]) if starts else None
    return {name: value for name, value in found.groupdict().items() if value} if found else {}


def _prefixes(line: str) -> list[re.Match[str]]:
    found: list[re.Match[str]] = []
    end = 0
    while len(found) < _MOST_PREFIXES and (match := PREFIX.match(line, end)):
        found.append(match)
        end = match.end()
    return found


def _stripped(line: str) -> str:
    found = _prefixes(line)
    if not found:
        return line
    rest, outer = line[found[-1].end() :], found[0][0].strip()
    if len(rest) > _GLUED_CHARS and len(outer) >= _DISTINCT_CHARS and not found[0]["mark"]:
        rest = _alike(_shape(outer)).sub("\n", rest)  # those of lines that were glued to this one
    return "".join(match["mark"] or "" for match in found) + rest


def _without_numbers(lines: list[str]) -> list[str]:
    """A wrapped line can start with a number too, but line numbers count up."""
    numbered = [(row, m) for row, line in enumerate(lines) if (m := _LINE_NUMBER.match(line))]
    values = [int(match[1]) for _, match in numbered]
    for at, (row, match) in enumerate(numbered):
        before, after = values[max(0, at - 4) : at], values[at + 1 : at + 5]
        if values[at] - 1 in before or values[at] + 1 in after:
            lines[row] = _stripped(lines[row][match.end() :])
    return lines


def _without_common_prefix(lines: list[str]) -> list[str]:
    """A prefix of unknown form is what comes before known messages, and starts most lines."""
    sample = [line for line in lines[:: 1 + len(lines) // _SAMPLE_LINES] if line.strip()]
    for shape in _shapes_before_messages(sample):
        prefix = _alike(shape)
        if sum(bool(prefix.match(line.lstrip())) for line in sample) > max(2, 0.8 * len(sample)):
            matches = ((line, prefix.match(line.lstrip())) for line in lines)
            return [_stripped(m.string[m.end() :]) if m else line for line, m in matches]
    return lines


def _shapes_before_messages(lines: list[str]) -> Iterator[str]:
    starts = filter(None, (_KNOWN_START.search(line, 0, _LONGEST_PREFIX) for line in lines))
    shapes = Counter(_shape(start.string[: start.start()]).strip() for start in starts)
    for shape, _ in shapes.most_common(3):
        while shape and not _NO_PREFIX.search(shape):
            yield shape
            shape = shape.rpartition(" ")[0].rstrip()


def _shape(text: str) -> str:
    return _NUMBERED_WORD.sub("0", text)


@lru_cache(maxsize=64)
def _alike(shape: str) -> re.Pattern[str]:
    return re.compile(re.escape(shape).replace("0", r"(?<![^\W_])[^\W_]{1,64}"))
