"""Reads one trace file, as far as it is whole. Files may come from strangers."""

from __future__ import annotations

import io
import json
import os
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import get_args

import numpy as np

from pytracer._readers import read_calls, read_outline
from pytracer.common.errors import PytracerError
from pytracer.common.message import N_, _
from pytracer.trace.calls import Calls, Splits
from pytracer.trace.events import Alive, Fact, Function, Logged
from pytracer.trace.process import DAMAGE, Event, Header, Origin, Process
from pytracer.trace.schema import CODES, FORMAT_VERSION, ROW, ROW_NAMES
from pytracer.trace.snapshot import Snapshot

STREAM_MAGIC = b"\xff\xff\xff\xff"
_COLUMNS = [(name, ROW[name]) for name in ROW_NAMES]
_LAYOUT = " ".join(f"{name}:{dtype.itemsize}" for name, dtype in _COLUMNS)
_LAYOUT += " splits:list event:text detail:text"
_CODE_COUNTS = bytes(len(CODES.get(name, ())) for name in ROW_NAMES)
_ORIGINS = get_args(Origin)
# There can be thousands of `alive` events, and only the last is read. Source is read when needed.
_KINDS: list[type[Fact]] = [Snapshot, *Fact.__subclasses__(), *Logged.__subclasses__()]
_CHECKED_BY_NAME = {kind.NAME: kind for kind in _KINDS if kind not in (Logged, Alive, Function)}


class NotATrace(PytracerError):
    """The message names the file."""


@dataclass(frozen=True, slots=True)
class Contents:
    process: Process
    whole_bytes: int
    cut_off: bool


def read_file(path: Path, data: bytes | None = None) -> Contents:
    """`data` is the contents of a file that is not on disk."""
    name = os.fsencode(path) if data is None else memoryview(data)
    try:
        header_json, events, batches, last_call_ns, whole_bytes, size = read_outline(name, _LAYOUT)
    except OSError as error:
        raise NotATrace(_("{path} cannot be read: {why}", path=path, why=error.strerror)) from None
    except ValueError:
        raise NotATrace(_why_malformed(path, data)) from None
    header = _header(path, header_json)
    if events is None:
        raise NotATrace(_("{path} is damaged: its columns are not those of a trace", path=path))
    if batches < 2 and not (events or last_call_ns):  # the first holds only the dictionaries
        raise NotATrace(_("{path} is cut off before its first record", path=path))
    # Only as far as the events go: the job may have written more since.
    load_calls = partial(_read_calls, path, name, whole_bytes)
    process = Process(str(path), header, starmap(Event, events), load_calls, last_call_ns)
    try:
        for event in process.events:
            if kind := _CHECKED_BY_NAME.get(event.name):
                event.decoded(kind)
        process.latest(Alive)
        process.groups.keys()
    except DAMAGE as error:
        raise NotATrace(_("{path} is damaged: {why}", path=path, why=error)) from None
    return Contents(process, whole_bytes, cut_off=whole_bytes < size)


def _why_malformed(path: Path, data: bytes | None) -> str:
    if data is None and not path.is_file():
        return _("{path} is not a regular file", path=path)
    with path.open("rb") if data is None else io.BytesIO(data) as file:
        start = file.read(len(STREAM_MAGIC))
    if not start:
        return _("{path} is empty", path=path)
    if STREAM_MAGIC.startswith(start):
        return _("{path} is cut off or damaged", path=path)
    return _("{path} is not a trace", path=path)


def _header(path: Path, text: str) -> Header:
    try:
        fields = json.loads(text)
        version = int(fields["format"])
        header = Header(
            fields["origin"] if fields["origin"] in _ORIGINS else "trace",
            str(fields["host"]),
            int(fields["pid"]),
            int(fields["started_ns"]),
            str(fields["run"]),
        )
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        foreign = _("{path} is an Arrow file, but not a pytracer trace", path=path)
        raise NotATrace(foreign) from None
    if version > FORMAT_VERSION:
        newer = N_("{path} has trace format {version}; upgrade pytracer to read it")
        raise NotATrace(_(newer, path=path, version=version))
    return header


def _read_calls(path: Path, file: bytes | memoryview, limit: int) -> Calls:
    try:
        count, data, *splits = read_calls(file, _LAYOUT, limit, _CODE_COUNTS)
    except (OSError, ValueError):
        raise NotATrace(f"{path} changed while it was read; try again") from None
    columns, offset = {}, 0
    for name, dtype in _COLUMNS:
        columns[name] = np.ndarray((count,), dtype, data, offset)
        offset += count * dtype.itemsize
    if not splits[-1]:
        return Calls(columns)
    return Calls(columns, Splits(*(np.frombuffer(part, np.int64) for part in splits)))
