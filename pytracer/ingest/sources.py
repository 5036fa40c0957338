"""From the paths that a user gives to the traces of the run that they mean."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.common.message import N_, _
from pytracer.common.progress_bars import counted
from pytracer.common.store import BUNDLES, is_url
from pytracer.ingest.inputs import Inputs
from pytracer.ingest.paths import PathLike
from pytracer.trace.files import VOLUME, File, Reading
from pytracer.trace.process import Process
from pytracer.trace.read import NotATrace, read_files
from pytracer.trace.runs import Run, sort_into_runs
from pytracer.trace.trace import Trace

_LOG_RUN = "log"


def load_attempts(
    paths: Sequence[PathLike] | Inputs, run: str | None = None, owners: Collection[str] = ()
) -> list[Trace]:
    """The attempts of one run, oldest first: the one that `run` names, else the latest.

    With `owners`, it is the latest that one of those `pytracer run` commands started, or none did.
    """
    inputs = paths if isinstance(paths, Inputs) else Inputs(paths)
    problems: list[str] = []
    traced = _read_traces(inputs.traces, problems)
    damaged = bool(problems)
    launches: list[list[Process]] = []
    if inputs.others or inputs.urls:
        from pytracer.ingest.files import read_other_files  # its patterns take a while to compile
        from pytracer.ingest.objects import objects_under

        objects = (found for url in inputs.urls for found in objects_under(url, problems))
        found = read_other_files(inputs.others, problems, objects)
        launches, known = found.launches, len(problems)
        traced += _read_packed(found.packed_traces, problems)
        damaged |= len(problems) > known
    if not traced and not launches:
        more = f" (and {len(problems) - 1} more files)" if len(problems) > 1 else ""
        raise PytracerError(problems[0] + more if problems else _nothing_in(inputs.paths))
    if not traced and len(launches) == 1:
        return [Trace(launches[0], problems=problems, damaged=damaged)]
    if traced:
        chosen = _select(sort_into_runs(_without_copies(traced)), run, launches, problems, owners)
    else:
        chosen = _select([Run(_LOG_RUN, launches)], run, [], problems, ())
    return [replace(trace, damaged=damaged) for trace in chosen]


def _read_packed(files: list[tuple[str, bytes]], problems: list[str]) -> list[Process]:
    from pytracer.ingest.objects import read_volume

    volumes = {Path(name).name: data for name, data in files if VOLUME.fullmatch(Path(name).name)}
    traces = []
    for name, data in files:
        url, is_bundled, _rest = name.rpartition(f"/{BUNDLES}/")
        is_uploaded = is_url(url) and is_bundled
        beside = partial(read_volume, url) if is_uploaded else partial(_read_held, volumes)
        if Path(name).name not in volumes:
            traces.append(File(str(Path(name)), data, beside))
    return _read_traces(Reading(traces), problems)


def _read_held(volumes: dict[str, bytes], name: str, offset: int, length: int) -> bytes:
    return volumes.get(name, b"")[offset : offset + length]


def _read_traces(reading: Reading, problems: list[str]) -> list[Process]:
    traced, files = [], counted(reading.files, "reading", "file")
    for file, found in zip(files, read_files(reading), strict=True):
        if isinstance(found, NotATrace):
            problems.append(str(found))
            continue
        if found.cut_off:
            found.process.cut_off = True
            cut = N_("{path} is cut off or damaged; its last records are missing")
            problems.append(_(cut, path=file.path))
        traced.append(found.process)
    return traced


def _nothing_in(paths: Sequence[PathLike]) -> str:
    return f"no traces in {', '.join(map(str, paths))}; record some with: pytracer run -- COMMAND"


def _without_copies(processes: list[Process]) -> list[Process]:
    """Directories copied together can hold a file twice. The later copy has more."""
    ordered = sorted(processes, key=lambda process: process.last_seen_ns)
    return list({(p.header, p.rank, p.header.pid or p.source): p for p in ordered}.values())


def _select(
    runs: list[Run],
    wanted: str | None,
    launches: list[list[Process]],
    problems: list[str],
    owners: Collection[str],
) -> list[Trace]:
    def names(run: Run) -> list[str]:
        count = len(run.attempts)
        return [run.name] if count == 1 else [f"{run.name}/{n}" for n in range(1, count + 1)]

    def logged(run: Run, number: int) -> list[Process]:
        """Launches and attempts are paired from the last one back."""
        back = len(run.attempts) - number + 1 if len(launches) > 1 else 1
        is_paired = len(launches) == 1 or (run is runs[-1] and back <= len(launches))
        return launches[-back] if is_paired else []

    everything = [name for run in runs for name in names(run)]
    if owners and not wanted:
        runs = [run for run in runs if run.owners & {*owners}] or [r for r in runs if not r.owners]
    wanted = wanted or (runs[-1].name if runs else "of this command")
    chosen = [
        Trace(
            [*processes, *logged(run, number)], name, problems, [n for n in everything if n != name]
        )
        for run in runs
        for number, (name, processes) in enumerate(zip(names(run), run.attempts, strict=True), 1)
        if wanted in (run.name, f"{run.name}/{number}")
    ]
    if not chosen:
        raise PytracerError(f"there is no run {wanted}; there are: {', '.join(everything)}")
    return chosen
