"""A trace in other formats."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from pytracer.common.errors import PytracerError
from pytracer.common.progress_bars import counted
from pytracer.trace.files import STREAM_MAGIC
from pytracer.trace.process import Header, Process
from pytracer.trace.public_table import compact_table
from pytracer.trace.rank_map import map_ranks
from pytracer.trace.trace import Trace
from pytracer.trace.write import write_process

_ROWS_PER_GROUP = 1 << 17
_CUT_BATCH = STREAM_MAGIC + (1024).to_bytes(4, "little") + bytes(8)


def write_parquet(trace: Trace, file: BinaryIO) -> None:
    """The table of `Trace.collectives`: a map over ranks, whose results are written in turn."""
    schema = compact_table(Process("", Header()), 0).schema
    # Without Arrow's own schema in the file, dictionaries are read back as plain text.
    with pq.ParquetWriter(file, schema, compression="zstd", store_schema=False) as writer:
        tables: list[pa.Table] = []
        rows = 0
        made = map_ranks(compact_table, ((process, rank) for rank, process in trace.ranks.items()))
        for _rank, table in zip(counted(trace.ranks, "exporting", "rank"), made, strict=True):
            tables.append(table)
            rows += len(tables[-1])
            if rows >= _ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(tables))
                tables, rows = [], 0
        if tables:
            writer.write_table(pa.concat_tables(tables))


def write_arrow(trace: Trace, directory: Path) -> None:
    """A trace directory that gives the same verdict as its sources."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.glob("*.arrow")):
            raise PytracerError(f"{directory} already holds traces; choose another directory")
        # One name keeps them one run, whatever times the logs among them give.
        run = next((p.header.run for p in trace.processes if p.header.run), "")
        run = run or trace.name.partition("/")[0] or "export"
        for number, process in enumerate(counted(trace.processes, "exporting", "file")):
            _write_one(directory / _file_name(process, number), process, run)
    except FileExistsError:
        raise PytracerError(f"{directory} is a file; --format arrow writes a directory") from None
    except OSError as error:
        raise PytracerError(f"cannot write {directory}: {error.strerror or error}") from None


def _write_one(path: Path, process: Process, run: str) -> None:
    header = replace(process.header, run=run)
    write_process(path, Process(process.source, header, process.events, process.calls))
    if process.cut_off:
        # A rank whose end is missing must not come to look as if it had stopped there.
        with path.open("ab") as file:
            file.write(_CUT_BATCH)


def _file_name(process: Process, number: int) -> str:
    who = "process" if process.rank is None else f"rank{process.rank}"
    host = re.sub(r"[^\w.-]", "_", process.header.host, flags=re.ASCII)[:64]
    return "-".join(filter(None, [who, host, process.header.origin, str(number)])) + ".arrow"
