"""Encodes trace files. A file is a prelude followed by any number of self-contained batches."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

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
_NO_ROWS = pa.record_batch(
    [
        pa.DictionaryArray.from_arrays(pa.array([], pa.int8()), DICTIONARIES[field.name])
        if field.name in CODES
        else pa.array([], field.type)
        for field in SCHEMA
    ],
    schema=SCHEMA,
)


@lru_cache(maxsize=64)
def encode_prelude(header: Header, checksums: bool = True) -> bytes:
    """The schema and its dictionaries."""
    metadata = {HEADER_KEY: json.dumps({"format": FORMAT_VERSION, **asdict(header)})}
    messages = _messages(SCHEMA.with_metadata(metadata), _NO_ROWS)
    return b"".join(map(with_checksum, messages) if checksums else messages)


def plain_prelude() -> bytes:
    return encode_prelude(Header(), checksums=False)


def encode_compressed(calls: Calls) -> bytes:
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
    *_, batch = pa.ipc.open_stream(plain_prelude() + encode_batch(calls, ()))
    return _messages(SCHEMA, batch, options)[-1]


def _messages(schema: pa.Schema, batch: pa.RecordBatch, options: Any = None) -> list[bytes]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema, options=options) as writer:
        writer.write_batch(batch)
    return [bytes(own.serialize()) for own in pa.ipc.MessageReader.open_stream(sink.getvalue())]


def encode_batch(calls: Calls, events: Sequence[Event]) -> bytes:
    return calls.table().encode([(event.name, event.time_ns, event.json) for event in events])


def write_process(path: Path, process: Process) -> None:
    """Writes a whole trace file, which appears complete or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        batch = encode_batch(process.calls(), process.events)
        with partial.open("wb") as file:
            file.writelines([encode_prelude(process.header), batch])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
