"""The table that users query: ids are resolved, and what is unknown is null."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pytracer.trace.calls import Calls, Column
from pytracer.trace.process import Header, Process
from pytracer.trace.trace import call_bytes, global_peers, step_numbers, with_device_times
from pytracer.trace.vocabulary import Op
from pytracer.trace.write import DICTIONARIES

_ROWS_PER_PIECE = 1 << 16
_TIMES = (
    "issued_ns",
    "returned_ns",
    "wait_began_ns",
    "wait_ended_ns",
    "done_ns",
    "device_began_ns",
    "device_ended_ns",
)


def public_table(ranks: Mapping[int, Process]) -> pa.Table:
    tables = [compact_table(process, rank) for rank, process in ranks.items()]
    table = pa.concat_tables(tables or [compact_table(Process("", Header()), 0)])
    plain = (
        f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in table.schema
    )
    # In pieces, since one column of text holds at most 2 GB.
    return pa.Table.from_batches(table.to_batches(_ROWS_PER_PIECE), table.schema).cast(
        pa.schema(plain)
    )


def compact_table(process: Process, rank: int) -> pa.Table:
    """With its texts in dictionaries."""
    calls = process.calls()
    began, ended = with_device_times(calls)
    wanted = (calls["op"] <= Op.RECV) & (calls["parent"] == 0)
    steps = step_numbers(calls)[wanted]
    calls = calls.take(wanted)
    times = {name: calls[name] for name in _TIMES}
    times.update(device_began_ns=began[wanted], device_ended_ns=ended[wanted])

    def decoded(name: str) -> pa.Array:
        return pa.DictionaryArray.from_arrays(calls[name], DICTIONARIES[name])

    def looked_up(name: str, texts: dict[int, str]) -> pa.Array:
        ids, positions = np.unique(calls[name], return_inverse=True)
        found = pa.array([texts.get(i) or None for i in ids.tolist()], pa.string())
        return found.dictionary_encode().take(positions)

    def unless(values: Column, unknown: int) -> pa.Array:
        return pa.array(values, mask=values == unknown)

    sites = {i: "\n".join(map(str, process.stack(i))) for i in np.unique(calls["site"]).tolist()}
    labels = {i: process.label(i) for i in np.unique(calls["label"]).tolist()}
    failed = calls.take(calls["error"] != 0)
    errors = {
        i: process.error_text(i) or f"error {code}"
        for i, code in zip(failed["call"].tolist(), failed["error"].tolist(), strict=True)
    }
    return pa.table(
        {
            "rank": np.full(len(calls), rank, np.int32),
            "layer": decoded("layer"),
            "group": looked_up("group", {i: group.name for i, group in process.groups.items()}),
            "seq": calls["seq"],
            "op": decoded("op"),
            "dtype": decoded("dtype"),
            "bytes": call_bytes(calls),
            "step": unless(steps, 0),
            "count_in": unless(calls["count_in"], -1),
            "count_out": unless(calls["count_out"], -1),
            "splits": _splits_array(calls),
            "reduce_op": decoded("reduce_op"),
            "peer": unless(global_peers(process, calls), -1),
            "tag": calls["tag"],
            "thread": calls["thread"],
            "label": looked_up("label", labels),
            "stack": looked_up("site", sites),
            "error": looked_up("call", errors),
            **{name: unless(values, 0) for name, values in times.items()},
        }
    )


def _splits_array(calls: Calls) -> pa.Array:
    offsets, values = np.zeros(len(calls) + 1, np.int32), np.empty(0, np.int64)
    if (splits := calls.splits) is not None:
        lengths = splits.ends - splits.starts
        offsets[1:] = np.cumsum(lengths)
        shift = np.repeat(splits.starts - offsets[:-1], lengths)
        values = splits.values[np.arange(offsets[-1]) + shift]
    return pa.ListArray.from_arrays(offsets, values)
