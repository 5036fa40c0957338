"""Tells logs from dumps from other files by their contents, and reads them as one job."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

from pytracer.ingest import dumps, log
from pytracer.ingest.dump_entries import Dump
from pytracer.ingest.dump_file import is_json_dump, is_pickle, read_dump
from pytracer.ingest.scan import Scanner
from pytracer.ingest.streams import Unreadable, as_text, read_chunks
from pytracer.trace.process import Process


def read_untraced(paths: Sequence[Path], problems: list[str]) -> list[Process]:
    """What cannot be read is named in `problems`."""
    scanner, dumped = Scanner(problems), []
    for path in paths:
        name = "<stdin>" if str(path) == "-" else str(path)
        try:
            if dump := _read(path, name, scanner, problems):
                dumped.append(dump)
        except Unreadable as error:
            problems.append(f"{name} {error}")
        except OSError as error:
            problems.append(f"{name} cannot be read: {error.strerror}")
    logged = log.processes_from(scanner.mentions, scanner.whole)
    return [*dumps.processes_from(dumped, problems), *logged]


def _read(path: Path, name: str, scanner: Scanner, problems: list[str]) -> Dump | None:
    with closing(read_chunks(path, problems)) as chunks:
        first = next(chunks, b"")
        if not first:
            raise Unreadable("is empty")
        if is_pickle(first):
            return read_dump(name, first, chunks)
        text = as_text(first, chunks)
        first = next(text, b"")
        if is_json_dump(first):
            return read_dump(name, first, text)
        if not scanner.scan(name, chain([first], text)):
            raise Unreadable(
                "is not a trace or a Flight Recorder dump, and holds no message of a distributed "
                "job that pytracer knows"
            )
    return None
