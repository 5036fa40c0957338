"""The traces of a job that has run for hours, written by the collector's own code."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from pytracer.collector.trace_file import TraceFile
from pytracer.trace.calls import Calls
from pytracer.trace.files import volume_name
from pytracer.trace.process import Event, Header
from pytracer.trace.write import encode_batch, encode_prelude
from support.large_job import RANKS_PER_HOST, call_rows, jittered, site_events
from support.synthetic import EPOCH, Rank

CALLS_A_SECOND = 50
_ROWS_PER_BATCH = CALLS_A_SECOND // 2


def write_long_job(directory, size, seconds, culprit, wrong_at=None):
    """The culprit's last call is too large, or the one at `wrong_at`, and all hang in the last.

    Only two ranks are written call by call. The others share their archives, as hard links.
    """
    directory.mkdir(parents=True, exist_ok=True)
    rows = _rows_of(seconds)
    odd = rows.copy()
    for name in ("count_in", "count_out"):
        odd[name][wrong_at - 1 if wrong_at else -1] *= 2
    with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
        patterns = [_collect(Path(scratch, str(n)), own) for n, own in enumerate((rows, odd))]
        for rank in range(size):
            _copy(patterns[rank == culprit], directory, rank, size)


def _rows_of(seconds):
    return jittered(call_rows(seconds * CALLS_A_SECOND, 1, True, 20), np.random.default_rng(0))


def _introduction(rank, size):
    group = {"id": 0, "key": "0", "name": "0", "description": "default_pg", "backend": "gloo"}
    return [
        Event("rank", EPOCH, {"rank": rank, "world_size": size}),
        Event("group", EPOCH, {**group, "size": size, "index": rank, "ranks": f"0-{size - 1}"}),
    ]


def _collect(directory, rows):
    file = TraceFile(directory, Header("trace", "node", 1, EPOCH, "long"))
    file.append(None, [*_introduction(0, 2), *site_events()])
    for first in range(0, len(rows), _ROWS_PER_BATCH):
        file.append(Calls(rows[first : first + _ROWS_PER_BATCH]), [])
    file.append(None, [Event("alive", int(rows["issued_ns"][-1]) + 60 * 10**9, {})])
    return file


def _copy(pattern, directory, rank, size):
    """A later event replaces an earlier one, so the pattern's batches serve unchanged."""
    header = replace(pattern.header, host=f"node{rank // RANKS_PER_HOST:04}", pid=1000 + rank)
    batches = pattern.path.read_bytes()[len(encode_prelude(pattern.header)) :]
    own = encode_batch(Calls.of(()), _introduction(rank, size))
    (directory / f"rank{rank}.arrow").write_bytes(encode_prelude(header) + batches + own)
    for path in pattern.directory.glob("past*"):
        os.link(path, directory / volume_name(header, int(path.name[4:].partition("-")[0])))


def collect(directory, process, rows_per_batch, cap=64_000_000):
    """Writes a process's calls as they would come: each first unfinished, and then again."""
    file, calls = TraceFile(directory, process.header, cap), process.calls()
    file.append(None, process.events)
    for part in in_batches(calls, rows_per_batch):
        file.append(part, [])
    return file


def in_batches(calls, rows_per_batch):
    for first in range(0, len(calls), rows_per_batch):
        yield calls.between(first, first + rows_per_batch)
        if len(following := calls.between(first + rows_per_batch, first + rows_per_batch + 1)):
            yield Calls.of([structs.replace(following.row(0), done_ns=0, wait_ended_ns=0)])


def write_job_that_was_slow_at_first(directory):
    for index in range(4):
        rank = Rank(index, 4, run="long")
        for step in range(3000):
            late = 20_000_000 * (step < 2000)
            rank.now += late * (index == 2)
            call = rank.block()
            rank.now += late * (index != 2)
            rank.finish(call)
        rank.exit()
        collect(directory, rank.process(), 100)


def write_in_one_file_each(directory, size, seconds, culprit):
    """The same job as format 1 holds it: two batches a second, and no archive."""
    rows = _rows_of(seconds)
    parts = np.array_split(rows[:-1], len(rows) // _ROWS_PER_BATCH)
    body = b"".join(encode_batch(Calls(part), []) for part in parts)
    for rank in range(size):
        last = rows[-1:].copy()
        last["count_in"] = last["count_out"] = last["count_in"] * (2 if rank == culprit else 1)
        header = Header("trace", f"node{rank // RANKS_PER_HOST:04}", 1000 + rank, EPOCH, "long")
        first = encode_batch(Calls.of(()), [*_introduction(rank, size), *site_events()])
        with (directory / f"rank{rank}.arrow").open("wb") as file:
            file.writelines([encode_prelude(header), first, body, encode_batch(Calls(last), [])])
