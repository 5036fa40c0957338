"""Tells logs from dumps from traces by their contents, also inside archives."""

from __future__ import annotations

import io
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from pytracer.common.message import N_, _
from pytracer.common.progress_bars import bar
from pytracer.ingest import dumps, log
from pytracer.ingest.containers import BeyondLimit, Member, Unpacker
from pytracer.ingest.dump_entries import Dump
from pytracer.ingest.dump_file import is_json_dump, is_pickle, read_dump
from pytracer.ingest.exports import as_log
from pytracer.ingest.launches import ATTEMPT_FOLDER, split_launches
from pytracer.ingest.paths import is_no_evidence, is_trace
from pytracer.ingest.scan import Scanner
from pytracer.ingest.streams import Unreadable, as_text, chunks_of, held, read_chunks
from pytracer.trace.process import Process

MOST_PACKED_TRACE_BYTES = 4 << 30  # they are held in memory


@dataclass
class Found:
    launches: list[list[Process]] = field(default_factory=list)  # of logs and dumps, oldest first
    packed_traces: list[tuple[str, bytes]] = field(default_factory=list)


def read_other_files(
    paths: Sequence[Path], problems: list[str], objects: Iterable[tuple[str, bytes]] = ()
) -> Found:
    """Anything but plain trace files. What cannot be read is named in `problems`."""
    reader = _Reader(problems)
    with bar("reading", sum(map(_size, paths)) or None, "B") as advance:
        for path in paths:
            reader.read("<stdin>" if str(path) == "-" else str(path), read_chunks(path, advance))
    for url, data in objects:
        if not is_no_evidence(url, data[:64] or b" "):
            reader.read(url, _chunks_in(data))
    return reader.found()


def _chunks_in(data: bytes) -> Generator[bytes, None, None]:
    yield from chunks_of(io.BytesIO(data))


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


class _Reader:
    def __init__(self, problems: list[str]):
        self._problems = problems
        self._scanner = Scanner(problems)
        self._dumps: list[tuple[str, Dump]] = []
        self._traces: list[tuple[str, bytes]] = []
        self._room = MOST_PACKED_TRACE_BYTES
        self._refused: set[str] = set()

    def read(self, name: str, chunks: Generator[bytes, None, None]) -> None:
        names, known = [], len(self._problems)
        try:
            with closing(chunks):
                for member in Unpacker(Path(name), name, self._problems).members(chunks):
                    names.append(member.name)
                    if member.name == name or not is_no_evidence(member.name, member.first):
                        self._read_member(member)
            if not names and len(self._problems) == known:
                self._problems.append(_("{path} is empty", path=name))
        except BeyondLimit as error:
            self._problems[known:] = [error.args[0]]
            self._refused.update(names)
        except OSError as error:
            self._problems.append(_("{path} cannot be read: {why}", path=name, why=error.strerror))

    def found(self) -> Found:
        kept = [m for m in self._scanner.mentions() if m.file not in self._refused]
        launches = [log.processes_from(own, self._scanner.whole) for own in split_launches(kept)]
        dumped = [dump for name, dump in self._dumps if name not in self._refused]
        if processes := dumps.processes_from(dumped, self._problems):
            launches[-1:] = [[*processes, *chain(*launches[-1:])]]
        traces = [(name, data) for name, data in self._traces if name not in self._refused]
        return Found(launches, traces)

    def _read_member(self, member: Member) -> None:
        try:
            if dump := self._read_contents(*member):
                self._dumps.append((member.name, dump))
        except Unreadable as error:
            if not ATTEMPT_FOLDER.fullmatch(member.name):  # most of those have nothing to say
                self._problems.append(_(error.args[0], path=member.name))

    def _read_contents(self, name: str, first: bytes, rest: Iterator[bytes]) -> Dump | None:
        if not first:
            raise Unreadable(N_("{path} is empty"))
        if is_trace(name, first):
            self._traces.append((name, data := held(chain([first], rest), self._room)))
            self._room -= len(data)
            return None
        if is_pickle(first):
            return read_dump(name, first, rest)
        text = as_text(first, rest)
        first = next(text, b"")
        if is_json_dump(first):
            return read_dump(name, first, text)
        if not self._scanner.scan(name, as_log(first, text)):
            raise Unreadable(
                N_(
                    "{path} is not a trace or a Flight Recorder dump, and holds no message of a "
                    "distributed job that pytracer knows"
                )
            )
        return None
