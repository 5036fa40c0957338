"""The files that hold a process's old calls, in compressed blocks."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pytracer.trace.calls import Calls, Column, Splits
from pytracer.trace.events import Block
from pytracer.trace.schema import CODES, ROW, ROW_NAMES


def read_from(directory: Path, name: str, offset: int, length: int) -> bytes:
    with open(directory / name, "rb") as file:
        file.seek(offset)
        return file.read(length)


def decode_block(block: Block, data: bytes) -> Calls:
    """Raises ValueError if it is damaged."""
    import pyarrow as pa  # slow to load, and most verdicts read no block

    from pytracer.trace.write import plain_prelude

    if zlib.crc32(data) != block.checksum:
        raise ValueError("its checksum differs")
    options = pa.ipc.IpcReadOptions(use_threads=False)
    try:
        reader = pa.ipc.open_stream(plain_prelude() + data, options=options)
        batch = list(reader)[-1]
        batch.validate(full=True)
    except (pa.ArrowException, OSError, MemoryError) as error:
        raise ValueError(str(error)) from None
    columns = {}
    for name, column in zip(ROW_NAMES, batch.columns, strict=False):
        columns[name] = _values(column.indices if name in CODES else column, ROW[name])
    if not len(values := batch["splits"].values):
        return Calls(columns)
    offsets = _values(batch["splits"].offsets, np.dtype("i4")).astype(np.int64)
    return Calls(columns, Splits(offsets[:-1], offsets[1:], _values(values, np.dtype("i8"))))


def _values(array: Any, dtype: np.dtype[Any]) -> Column:
    """`to_numpy` would load pandas."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array))
