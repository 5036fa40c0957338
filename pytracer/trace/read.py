"""Reads one trace file, as far as it is whole. Files may come from strangers."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import get_args

import numpy as np

from pytracer._readers import read_calls, read_outline
from pytracer.errors import PytracerError
from pytracer.trace.calls import Calls, Splits
from pytracer.trace.event_shapes import ONLY_THE_LAST_IS_READ, is_well_formed
from pytracer.trace.process import DAMAGE, Event, Header, Origin, Process
from pytracer.trace.schema import CODES, FORMAT_VERSION, ROW, ROW_NAMES

STREAM_MAGIC = b"\xff\xff\xff\xff"
_COLUMNS = [(name, ROW[name]) for name in ROW_NAMES]
_LAYOUT = " ".join(f"{name}:{dtype.itemsize}" for name, dtype in _COLUMNS)
_LAYOUT += " splits:list event:text detail:text"
_CODE_COUNTS = bytes(len(CODES.get(name, ())) for name in ROW_NAMES)
_ORIGINS = get_args(Origin)


class NotATrace(PytracerError):
    """The message completes a sentence that starts with the file's name."""


@dataclass(frozen=True, slots=True)
class Contents:
    process: Process
    whole_bytes: int
    cut_off: bool


def read_file(path: Path) -> Contents:
    name = os.fsencode(path)
    try:
        header_json, events, batches, last_call_ns, whole_bytes, size = read_outline(name, _LAYOUT)
    except OSError as error:
        raise NotATrace(f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise NotATrace(_why_malformed(path)) from None
    header = _header(header_json)
    if events is None:
        raise NotATrace("is damaged: its columns are not those of a trace")
    if batches < 2 and not (events or last_call_ns):  # the first holds only the dictionaries
        raise NotATrace("is cut off before its first record")
    # Only as far as the events go: the job may have written more since.
    load_calls = partial(_read_calls, name, whole_bytes)
    process = Process(str(path), header, starmap(Event, events), load_calls, last_call_ns)
    checked = [event for event in process.events if event.name != ONLY_THE_LAST_IS_READ]
    for event in checked + process.named(ONLY_THE_LAST_IS_READ)[-1:]:
        if not is_well_formed(event):
            raise NotATrace(f"is damaged: its {event.name} event has a value of the wrong type")
    try:
        _ = process.rank, process.world_size, process.groups, process.ending
    except DAMAGE:
        raise NotATrace("is damaged") from None
    if not all(0 <= number < 2**31 for number in (process.rank or 0, process.world_size)):
        raise NotATrace("is damaged")
    return Contents(process, whole_bytes, cut_off=whole_bytes < size)


def _why_malformed(path: Path) -> str:
    if not path.is_file():
        return "is not a regular file"
    with path.open("rb") as file:
        start = file.read(len(STREAM_MAGIC))
    if not start:
        return "is empty"
    return "is cut off or damaged" if STREAM_MAGIC.startswith(start) else "is not a trace"


def _header(text: str) -> Header:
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
        raise NotATrace("is an Arrow file, but not a pytracer trace") from None
    if version > FORMAT_VERSION:
        raise NotATrace(f"has trace format {version}; upgrade pytracer to read it")
    return header


def _read_calls(path: bytes, limit: int) -> Calls:
    try:
        count, data, *splits = read_calls(path, _LAYOUT, limit, _CODE_COUNTS)
    except (OSError, ValueError):
        raise NotATrace(f"{os.fsdecode(path)} changed while it was read; try again") from None
    columns, offset = {}, 0
    for name, dtype in _COLUMNS:
        columns[name] = np.ndarray((count,), dtype, data, offset)
        offset += count * dtype.itemsize
    if not splits[-1]:
        return Calls(columns)
    return Calls(columns, Splits(*(np.frombuffer(part, np.int64) for part in splits)))
