"""From the paths that a user gives to the traces of the run that they mean."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.common.message import _
from pytracer.common.progress_bars import counted
from pytracer.trace.process import Process
from pytracer.trace.read import STREAM_MAGIC, NotATrace, read_file
from pytracer.trace.read_ahead import read_ahead
from pytracer.trace.runs import Run, sort_into_runs
from pytracer.trace.trace import Trace

PathLike = str | os.PathLike[str]

_PERFETTO_START = b'{"metadata": {"verdict"'


def load_attempts(
    paths: Sequence[PathLike], run: str | None = None, owners: Collection[str] = ()
) -> list[Trace]:
    """The attempts of one run, oldest first: the one that `run` names, else the latest.

    With `owners`, it is the latest that one of those `pytracer run` commands started, or none did.
    """
    if not paths:
        raise PytracerError("no path given")
    traced: list[Process] = []
    others: list[Path] = []
    problems: list[str] = []
    files = list(_files(paths))
    for path in read_ahead(counted(files, "reading", "file"), files):
        if not _looks_like_trace(path):
            others.append(path)
            continue
        try:
            contents = read_file(path)
        except NotATrace as error:
            problems.append(str(error))
            continue
        traced.append(contents.process)
        if contents.cut_off:
            contents.process.cut_off = True
            problems.append(
                _("{path} is cut off or damaged; its last records are missing", path=path)
            )
    damaged = bool(problems)
    untraced = _read_other_files(others, problems)
    if not traced and not untraced:
        more = f" (and {len(problems) - 1} more files)" if len(problems) > 1 else ""
        raise PytracerError(problems[0] + more if problems else _nothing_in(paths))
    if not traced:
        return [Trace(untraced, problems=problems, damaged=damaged)]
    chosen = _select(sort_into_runs(_without_copies(traced)), run, untraced, problems, owners)
    return [replace(trace, damaged=damaged) for trace in chosen]


def _read_other_files(paths: list[Path], problems: list[str]) -> list[Process]:
    if not paths:
        return []
    from pytracer.ingest.files import read_untraced  # its patterns take a while to compile

    return read_untraced(paths, problems)


def _nothing_in(paths: Sequence[PathLike]) -> str:
    return f"no traces in {', '.join(map(str, paths))}; record some with: pytracer run -- COMMAND"


def _files(paths: Sequence[PathLike]) -> Iterator[Path]:
    for path in dict.fromkeys(map(Path, paths)):
        if os.path.isdir(path):
            if not os.access(path, os.R_OK | os.X_OK):
                raise PytracerError(f"{path}: permission denied")
            yield from _walk(path)
        elif str(path) == "-" or os.path.exists(path):
            yield path
        else:
            raise PytracerError(f"{path}: no such file or directory")


def _walk(directory: Path) -> Iterator[Path]:
    """Hidden files are the collectors' own, such as a file being rewritten."""
    for root, directories, names in os.walk(directory):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        found = (Path(root, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in found if os.path.isfile(path) and not _is_no_evidence(path))


def _is_no_evidence(path: Path) -> bool:
    """Reports and exports, which users keep beside traces, and programs, which quote errors."""
    if path.suffix == ".json":
        return _start_of(path).startswith(_PERFETTO_START)
    return path.suffix in (".html", ".parquet", ".py", ".pyc")


def _looks_like_trace(path: Path) -> bool:
    return path.suffix == ".arrow" or _start_of(path).startswith(STREAM_MAGIC)


def _start_of(path: Path) -> bytes:
    """Empty for a pipe, which can be read only once."""
    try:
        with open(path if os.path.isfile(path) else os.devnull, "rb") as file:
            return file.read(64)
    except OSError:
        return b""


def _without_copies(processes: list[Process]) -> list[Process]:
    """Directories copied together can hold a file twice. The later copy has more."""
    ordered = sorted(processes, key=lambda process: process.last_seen_ns)
    return list({(p.header, p.rank, p.header.pid or p.source): p for p in ordered}.values())


def _select(
    runs: list[Run],
    wanted: str | None,
    untraced: list[Process],
    problems: list[str],
    owners: Collection[str],
) -> list[Trace]:
    def names(run: Run) -> list[str]:
        count = len(run.attempts)
        return [run.name] if count == 1 else [f"{run.name}/{n}" for n in range(1, count + 1)]

    everything = [name for run in runs for name in names(run)]
    if owners and not wanted:
        runs = [run for run in runs if run.owners & {*owners}] or [r for r in runs if not r.owners]
    wanted = wanted or (runs[-1].name if runs else "of this command")
    chosen = [
        Trace([*processes, *untraced], name, problems, [n for n in everything if n != name])
        for run in runs
        for number, (name, processes) in enumerate(zip(names(run), run.attempts, strict=True), 1)
        if wanted in (run.name, f"{run.name}/{number}")
    ]
    if not chosen:
        raise PytracerError(f"there is no run {wanted}; there are: {', '.join(everything)}")
    return chosen
