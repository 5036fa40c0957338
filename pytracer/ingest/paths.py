"""The files that a user's paths stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.trace.files import STREAM_MAGIC

PathLike = str | os.PathLike[str]

_OUR_JSON = (b'{"metadata": {"verdict"', b'{"schema": 1, "verdict"')  # Perfetto's, a report


def files_in(paths: Sequence[PathLike]) -> Iterator[str]:
    """As text: for 100,000 ranks, Path objects would take seconds."""
    for path in dict.fromkeys(map(Path, paths)):
        if os.path.isdir(path):
            if not os.access(path, os.R_OK | os.X_OK):
                raise PytracerError(f"{path}: permission denied")
            yield from _walk(path)
        elif str(path) == "-" or os.path.exists(path):
            yield str(path)
        else:
            raise PytracerError(f"{path}: no such file or directory")


def _walk(directory: Path) -> Iterator[str]:
    """Hidden files are the collectors' own, such as a file being rewritten."""
    top = directory.resolve()
    seen = {top, *top.parents}  # a link may lead in a circle, or to everything
    pending = [str(directory)]
    while pending:
        entries = sorted(_visible_in(pending.pop()), key=attrgetter("name"))
        folders = []
        for entry in sorted(filter(_is_folder, entries), key=os.DirEntry.is_symlink):
            if (real := Path(os.path.realpath(entry.path))) not in seen:
                seen.add(real)
                folders.append(entry.path)
        pending += reversed(folders)
        files = (entry.path.removeprefix("./") for entry in filter(_is_file, entries))
        yield from (file for file in files if not is_no_evidence(file))


def _visible_in(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".")]
    except OSError:
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_file(entry: os.DirEntry[str]) -> bool:
    """Without a system call, unless it is a link, which may lead in a circle."""
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def is_no_evidence(path: str, start: bytes = b"") -> bool:
    """Reports and exports, which users keep beside traces, and programs, which quote errors."""
    if path.endswith(".json"):
        return (start or _start_of(path)).startswith(_OUR_JSON)
    return path.endswith((".html", ".parquet", ".prom", ".py", ".pyc"))


def is_trace(path: str, start: bytes = b"") -> bool:
    return path.endswith(".arrow") or (start or _start_of(path)).startswith(STREAM_MAGIC)


def _start_of(path: str) -> bytes:
    """Empty for a pipe, which can be read only once."""
    try:
        with open(path if os.path.isfile(path) else os.devnull, "rb") as file:
            return file.read(64)
    except OSError:
        return b""
