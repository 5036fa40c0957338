"""One attempt of one run: the unit that is analysed, drawn and exported."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from pytracer.trace.calls import Calls, Column
from pytracer.trace.process import Header, Process
from pytracer.trace.schema import DICTIONARIES
from pytracer.trace.vocabulary import DTYPE_BYTES, Flag, Op
from pytracer.trace.write import splits_array

_TIMES = (
    "issued_ns",
    "returned_ns",
    "wait_began_ns",
    "wait_ended_ns",
    "done_ns",
    "device_began_ns",
    "device_ended_ns",
)


@dataclass(eq=False)
class Trace:
    processes: list[Process]
    name: str = ""  # what `--run` takes to select it
    problems: list[str] = field(default_factory=list)  # inputs that could not be read whole
    others: list[str] = field(default_factory=list)  # other runs and attempts among the inputs

    @cached_property
    def ranks(self) -> dict[int, Process]:
        """The best source for each rank, in rank order: a trace, else a dump, a snapshot, a log."""
        preference = ("log", "snapshot", "dump", "trace")
        ordered = sorted(self.processes, key=lambda p: preference.index(p.header.origin))
        return dict(sorted({p.rank: p for p in ordered if p.rank is not None}.items()))

    @cached_property
    def world_size(self) -> int:
        """The largest size that a process states, or 0."""
        return max((process.world_size for process in self.processes), default=0)

    @cached_property
    def collectives(self) -> pa.Table:
        """Every collective, send and receive, once: a row per call and rank."""
        tables = [_public_table(rank, process) for rank, process in self.ranks.items()]
        return pa.concat_tables(tables or [_public_table(0, Process("", Header()))])


def call_bytes(calls: Calls) -> Column:
    """The larger of each call's input and output, in bytes; 0 when unknown."""
    elements = np.maximum(np.maximum(calls["count_in"], calls["count_out"]), 0)
    return np.asarray(elements * np.array(DTYPE_BYTES)[calls["dtype"]])


def with_device_times(calls: Calls) -> tuple[Column, Column]:
    """When each call began and ended on the device, taken from its library-level calls too."""
    began, ended = calls["device_began_ns"].copy(), calls["device_ended_ns"].copy()
    children = np.flatnonzero((calls["parent"] > 0) & (calls["flags"] & Flag.DEVICE_TIMED > 0))
    parents = np.searchsorted(calls["call"], calls["parent"][children]).clip(max=len(calls) - 1)
    known = calls["call"][parents] == calls["parent"][children]
    children, parents = children[known], parents[known]
    began[parents[::-1]] = began[children[::-1]]  # the last assignment wins: the first child's
    ended[parents] = ended[children]
    return began, ended


def step_marks(calls: Calls) -> Column:
    """The rows that end a step. Numbering restarts when `step()` takes over from the optimizer."""
    rows = np.flatnonzero(calls["op"] == Op.STEP)
    restarts = np.flatnonzero(np.diff(calls["seq"][rows]) <= 0)
    return rows[restarts[-1] + 1 :] if len(restarts) else rows


def step_numbers(calls: Calls) -> Column:
    """The step that each call belongs to, from 1; 0 if the process marks no steps."""
    marks = step_marks(calls)
    if not len(marks):
        return np.zeros(len(calls), np.int64)
    numbers = np.append(calls["seq"][marks], calls["seq"][marks[-1]] + 1)
    return np.asarray(numbers[np.searchsorted(marks, np.arange(len(calls)))])


def _public_table(rank: int, process: Process) -> pa.Table:
    calls = process.calls()
    began, ended = with_device_times(calls)
    wanted = (calls["op"] <= Op.RECV) & (calls["parent"] == 0)
    steps = step_numbers(calls)[wanted]
    calls = calls.take(wanted)
    times = {name: calls[name] for name in _TIMES}
    times.update(device_began_ns=began[wanted], device_ended_ns=ended[wanted])

    def decoded(name: str) -> pa.Array:
        return DICTIONARIES[name].take(pa.array(calls[name]))

    def looked_up(name: str, texts: dict[int, str]) -> pa.Array:
        ids, positions = np.unique(calls[name], return_inverse=True)
        return pa.array([texts.get(i) or None for i in ids.tolist()], pa.string()).take(positions)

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
            "splits": splits_array(calls),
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


def global_peers(process: Process, calls: Calls) -> Column:
    peers = calls["peer"].copy()
    for id_, group in process.groups.items():
        rows = (calls["group"] == id_) & (calls["peer"] >= 0) & (calls["peer"] < len(group.ranks))
        if rows.any():
            peers[rows] = np.array(group.ranks)[calls["peer"][rows]]
    return peers
