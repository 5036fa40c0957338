"""Encodes trace files. A file is a prelude followed by any number of self-contained batches."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pytracer._readers import with_checksum
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event, Header, Process
from pytracer.trace.schema import CODES, FORMAT_VERSION, HEADER_KEY, ROW, ROW_NAMES

DICTIONARIES = {name: pa.array([str(code) for code in codes]) for name, codes in CODES.items()}

SCHEMA = pa.schema(
    [
        (name, pa.dictionary(pa.int8(), pa.string()))
        if name in CODES
        else (name, pa.from_numpy_dtype(ROW[name]))
        for name in ROW_NAMES
    ]
    + [("splits", pa.list_(pa.int64())), ("event", pa.string()), ("detail", pa.string())]
)
_PLAIN_COLUMNS = [(name, ROW[name], SCHEMA.field(name).type) for name in ROW_NAMES]


@lru_cache(maxsize=64)
def encode_prelude(header: Header, checksums: bool = True) -> bytes:
    """The schema and its dictionaries."""
    metadata = {HEADER_KEY: json.dumps({"format": FORMAT_VERSION, **asdict(header)})}
    messages = _messages(SCHEMA.with_metadata(metadata), Calls.of(()))
    return b"".join(map(with_checksum, messages) if checksums else messages)


def plain_prelude() -> bytes:
    return encode_prelude(Header(), checksums=False)


def encode_compressed(calls: Calls) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
    return _messages(SCHEMA, calls, options)[-1]


def _messages(schema: pa.Schema, calls: Calls, options: Any = None) -> list[bytes]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        writer.write_batch(_batch(calls, ()))
    return [bytes(own.serialize()) for own in pa.ipc.MessageReader.open_stream(sink.getvalue())]


def encode_batch(calls: Calls, events: Sequence[Event]) -> bytes:
    return with_checksum(bytes(_batch(calls, events).serialize()))


def write_process(path: Path, process: Process) -> None:
    """Writes a whole trace file, which appears complete or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        batch = encode_batch(process.calls(), process.events)
        partial.write_bytes(encode_prelude(process.header) + batch)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def splits_array(calls: Calls, leading_rows: int = 0) -> pa.Array:
    splits = calls.splits
    offsets = np.zeros(leading_rows + len(calls) + 1, np.int32)
    values = np.empty(0, np.int64)
    if splits is not None:
        lengths = splits.ends - splits.starts
        offsets[leading_rows + 1 :] = np.cumsum(lengths)
        shift = np.repeat(splits.starts - offsets[leading_rows:-1], lengths)
        values = splits.values[np.arange(offsets[-1]) + shift]
    return pa.ListArray.from_arrays(offsets, values)


def _batch(calls: Calls, events: Sequence[Event]) -> pa.RecordBatch:
    rows = len(events) + len(calls)
    columns = []
    for name, dtype, type_ in _PLAIN_COLUMNS:
        values = np.empty(rows, dtype)
        values[len(events) :] = calls[name]
        if events:
            values[: len(events)] = [e.time_ns for e in events] if name == "issued_ns" else 0
        buffers = [None, pa.py_buffer(values)]
        if name in DICTIONARIES:
            column = pa.DictionaryArray.from_buffers(type_, rows, buffers, DICTIONARIES[name])
        else:
            column = pa.Array.from_buffers(type_, rows, buffers)
        columns.append(column)
    columns.append(splits_array(calls, len(events)))
    for texts in ([event.name for event in events], [event.json for event in events]):
        given = pa.array(texts, pa.string())
        columns.append(pa.concat_arrays([given, pa.nulls(len(calls), pa.string())]))
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)
