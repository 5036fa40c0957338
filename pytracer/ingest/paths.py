"""The files that a user's paths stand for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.trace.read import STREAM_MAGIC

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
    for root, directories, names in os.walk(directory, followlinks=True):
        visible = [Path(root, name) for name in directories if not name.startswith(".")]
        directories.clear()
        for path in sorted(visible, key=lambda path: (path.is_symlink(), path)):
            if (real := Path(os.path.realpath(path))) not in seen:
                seen.add(real)
                directories.append(path.name)
        folder = os.path.join(root, "").removeprefix("./")
        for file in (folder + name for name in sorted(names) if not name.startswith(".")):
            if os.path.isfile(file) and not is_no_evidence(file):
                yield file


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
