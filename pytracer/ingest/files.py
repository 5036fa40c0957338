"""Tells logs from dumps from other files by their contents, and reads them as one job."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

from pytracer.common.message import N_, _
from pytracer.common.progress_bars import bar
from pytracer.ingest import dumps, log
from pytracer.ingest.dump_entries import Dump
from pytracer.ingest.dump_file import is_json_dump, is_pickle, read_dump
from pytracer.ingest.scan import Scanner
from pytracer.ingest.streams import Unreadable, as_text, read_chunks
from pytracer.trace.process import Process


def read_untraced(paths: Sequence[Path], problems: list[str]) -> list[Process]:
    """What cannot be read is named in `problems`."""
    scanner, dumped = Scanner(problems), []
    with bar("reading", sum(map(_size, paths)) or None, "B") as advance:
        for path in paths:
            name = "<stdin>" if str(path) == "-" else str(path)
            try:
                with closing(read_chunks(path, problems, advance)) as chunks:
                    if dump := _read(name, chunks, scanner):
                        dumped.append(dump)
            except Unreadable as error:
                problems.append(_(error.args[0], path=name))
            except OSError as error:
                problems.append(_("{path} cannot be read: {why}", path=name, why=error.strerror))
    logged = log.processes_from(scanner.mentions, scanner.whole)
    return [*dumps.processes_from(dumped, problems), *logged]


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _read(name: str, chunks: Iterator[bytes], scanner: Scanner) -> Dump | None:
    first = next(chunks, b"")
    if not first:
        raise Unreadable(N_("{path} is empty"))
    if is_pickle(first):
        return read_dump(name, first, chunks)
    text = as_text(first, chunks)
    first = next(text, b"")
    if is_json_dump(first):
        return read_dump(name, first, text)
    if not scanner.scan(name, chain([first], text)):
        raise Unreadable(
            N_(
                "{path} is not a trace or a Flight Recorder dump, and holds no message of a "
                "distributed job that pytracer knows"
            )
        )
    return None
