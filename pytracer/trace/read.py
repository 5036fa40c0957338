"""Reads one trace file, as far as it is whole. Files may come from strangers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from pytracer.errors import PytracerError
from pytracer.trace.calls import Calls, Column, Splits
from pytracer.trace.process import Event, Header, Origin, Process
from pytracer.trace.schema import CODES, FORMAT_VERSION, HEADER_KEY, ROW, ROW_NAMES, SCHEMA

STREAM_MAGIC = b"\xff\xff\xff\xff"
_LAST_ROWS = 256  # where the latest time is looked for
_CODE_COUNTS = {name: len(codes) for name, codes in CODES.items()}
_ARROW_ERRORS = (pa.ArrowException, OSError, ValueError, OverflowError, MemoryError)


class NotATrace(PytracerError):
    """The message completes a sentence that starts with the file's name."""


@dataclass(frozen=True, slots=True)
class Contents:
    process: Process
    whole_bytes: int
    cut_off: bool


def read_file(path: Path) -> Contents:
    header, table, whole_bytes, size = _read_table(path, None)
    try:
        events = _events(table)
    except (*_ARROW_ERRORS, TypeError):
        raise NotATrace("is damaged") from None

    def load_calls() -> Calls:
        # Only as far as the events go: the job may have written more since.
        return _calls(_read_table(path, whole_bytes)[1])

    process = Process(str(path), header, events, load_calls, _last_call_time(table))
    try:
        _ = process.rank, process.world_size, process.groups, process.ending
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise NotATrace("is damaged") from None
    return Contents(process, whole_bytes, cut_off=whole_bytes < size)


def _read_table(path: Path, limit: int | None) -> tuple[Header, pa.Table, int, int]:
    try:
        # Not mapped: a file that shrinks under a mapping kills its reader.
        with open(path, "rb", buffering=0) as file:
            data = file.readall() if limit is None else file.read(limit)
    except OSError as error:
        raise NotATrace(f"cannot be read: {error.strerror}") from None
    if not data:
        raise NotATrace("is empty")
    source = pa.BufferReader(data)
    try:
        reader = pa.ipc.open_stream(source)
    except _ARROW_ERRORS:
        cut = data.startswith(STREAM_MAGIC[: len(data)])
        raise NotATrace("is cut off before its first record" if cut else "is not a trace") from None
    header = _header(reader.schema)
    batches, whole_bytes = [], 0
    try:
        for batch in reader:
            batch.validate()
            batches.append(batch)
            whole_bytes = source.tell()
        whole_bytes = len(data) if source.tell() - whole_bytes in (0, 8) else whole_bytes
    except _ARROW_ERRORS:
        pass  # the caller sees that not all of the file was read
    if not batches:
        raise NotATrace("is cut off before its first record")
    return header, pa.Table.from_batches(batches[1:] or batches), whole_bytes, len(data)


def _header(schema: pa.Schema) -> Header:
    try:
        fields = json.loads(schema.metadata[HEADER_KEY])
        version = int(fields["format"])
        header = Header(
            fields["origin"] if fields["origin"] in get_args(Origin) else "trace",
            str(fields["host"]),
            int(fields["pid"]),
            int(fields["started_ns"]),
            str(fields["run"]),
        )
    except (LookupError, TypeError, ValueError):
        raise NotATrace("is an Arrow file, but not a pytracer trace") from None
    if version > FORMAT_VERSION:
        raise NotATrace(f"has trace format {version}; upgrade pytracer to read it")
    if not schema.equals(SCHEMA):
        raise NotATrace("is damaged: its columns are not those of a trace")
    return header


def _values(column: pa.ChunkedArray, dtype: Any) -> Column:
    """The fixed-width values of a column. Quicker than `to_numpy`, which also imports pandas."""
    parts = [np.frombuffer(c.buffers()[1], dtype, len(c)) for c in column.chunks if len(c)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, dtype)])


def _events(table: pa.Table) -> list[Event]:
    """Events lead their batch."""
    events: list[Event] = []
    columns = (table.column(name).chunks for name in ("event", "issued_ns", "detail"))
    for names, times, details in zip(*columns, strict=True):
        if count := len(names) - names.null_count:
            names, details = names[:count], details[:count]
            names.validate(full=True)
            details.validate(full=True)
            events += map(Event, names.to_pylist(), times[:count].to_pylist(), details.to_pylist())
    return events


def _last_call_time(table: pa.Table) -> int:
    tail = table.slice(max(0, len(table) - _LAST_ROWS))
    times = (_values(tail.column(name), np.int64) for name in ("issued_ns", "done_ns"))
    return max(int(values.max(initial=0)) for values in times)


class _Columns(Mapping[str, Column]):
    """Converts a column when it is first used."""

    def __init__(self, table: pa.Table, rows: Column | slice):
        self._table = table
        self._rows = rows
        self._converted: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._converted:
            values = _values(self._table.column(name), ROW[name])[self._rows]
            if name in _CODE_COUNTS and values.view(np.uint8).max(initial=0) >= _CODE_COUNTS[name]:
                values = np.where(values.view(np.uint8) < _CODE_COUNTS[name], values, 0)
            self._converted[name] = values
        return self._converted[name]

    def __iter__(self) -> Iterator[str]:
        return iter(ROW_NAMES)

    def __len__(self) -> int:
        return len(ROW_NAMES)


def _calls(table: pa.Table) -> Calls:
    rows = _latest_rows(_values(table.column("call"), np.int64))
    return Calls(_Columns(table, rows), _splits(table.column("splits"), rows))


def _latest_rows(ids: Column) -> Column | slice:
    """The last row of each call, in order of issue. Events have id 0."""
    rows = np.flatnonzero(ids)
    ids = ids[rows]
    if (ids[1:] > ids[:-1]).all():
        contiguous = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return slice(rows[0], rows[-1] + 1) if contiguous else rows
    order = np.argsort(ids, kind="stable")
    ids = ids[order]
    return np.asarray(rows[order[np.append(ids[1:] != ids[:-1], True)]])


def _splits(column: pa.ChunkedArray, rows: Column | slice) -> Splits | None:
    if not any(len(chunk.values) for chunk in column.chunks):
        return None
    try:
        column.validate(full=True)
    except pa.ArrowException:
        return None
    joined = column.combine_chunks()
    offsets = np.frombuffer(joined.buffers()[1], np.int32, len(joined) + 1).astype(np.int64)
    values = _values(pa.chunked_array([joined.values]), np.int64)
    return Splits(offsets[:-1][rows], offsets[1:][rows], values)
