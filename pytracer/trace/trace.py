"""One attempt of one run: the unit that is analysed, drawn and exported."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pytracer.trace.calls import Calls, Column
from pytracer.trace.communicators import name_members
from pytracer.trace.process import Process
from pytracer.trace.vocabulary import DEVICE_MARKS, DTYPE_BYTES, Flag, Op

if TYPE_CHECKING:
    import pyarrow as pa

_DTYPE_BYTES = np.array(DTYPE_BYTES)


@dataclass(eq=False)
class Trace:
    processes: list[Process]
    name: str = ""  # what `--run` takes to select it
    problems: list[str] = field(default_factory=list)  # inputs that could not be read whole
    others: list[str] = field(default_factory=list)  # other runs and attempts among the inputs
    damaged: bool = False  # some of the problems are trace files, so calls are missing

    @cached_property
    def ranks(self) -> dict[int, Process]:
        """The best source for each rank, in rank order: a trace, else a dump, a snapshot, a log."""
        preference = ("log", "snapshot", "dump", "trace")
        ordered = sorted(self.processes, key=lambda p: preference.index(p.header.origin))
        ranks = dict(sorted({p.rank: p for p in ordered if p.rank is not None}.items()))
        name_members(ranks, self.world_size)
        return ranks

    @cached_property
    def world_size(self) -> int:
        """The largest size that a process states, or 0."""
        return max((process.world_size for process in self.processes), default=0)

    @property
    def unread(self) -> list[str]:
        """Why old calls that were asked for are missing."""
        return [process.storage.problem for process in self.processes if process.storage.problem]

    @cached_property
    def collectives(self) -> pa.Table:
        """Every collective, send and receive, once: a row per call and rank."""
        from pytracer.trace.public_table import public_table  # a verdict needs no pyarrow

        return public_table(self.ranks)


def holds_position(calls: Calls) -> Column:
    """The collectives, sends and receives that peers must match."""
    own = (calls["op"] <= Op.RECV.value) & (calls["parent"] == 0)
    return np.asarray(own & (calls["flags"] & Flag.REJECTED.value == 0))


def distinct(ids: Column) -> list[int]:
    """Each once, in order. Far quicker than `np.unique` where rows repeat."""
    return sorted({*ids[:1].tolist(), *ids[1:][ids[1:] != ids[:-1]].tolist()})


def call_bytes(calls: Calls) -> Column:
    """The larger of each call's input and output, in bytes; 0 when unknown."""
    elements = np.maximum(np.maximum(calls["count_in"], calls["count_out"]), 0)
    return np.asarray(elements * _DTYPE_BYTES.take(calls["dtype"]))


def rows_and_their_causes(calls: Calls, wanted: Column) -> tuple[Column, Column]:
    """Pairs of rows, in order: each wanted row with itself, and with its torch call's if any."""
    own = np.flatnonzero(wanted)
    children = own[calls["parent"][own] > 0]
    parents = np.searchsorted(calls["call"], calls["parent"][children]).clip(max=len(calls) - 1)
    known = calls["call"][parents] == calls["parent"][children]
    return np.append(own, children[known]), np.append(own, parents[known])


def with_device_times(calls: Calls) -> tuple[Column, Column]:
    """When each call began and ended on the device, taken from its library-level calls too.

    Untimed marks give none: their times are those of a poll.
    """
    timed = calls["flags"] & Flag.DEVICE_MARKED.value == 0
    began, ended = calls["device_began_ns"] * timed, calls["device_ended_ns"] * timed
    marked, rows = rows_and_their_causes(calls, calls["flags"] & Flag.DEVICE_TIMED.value > 0)
    began[rows[::-1]] = began[marked[::-1]]  # the last assignment wins: the first child's
    ended[rows] = ended[marked]
    return began, ended


def finished_on_device(calls: Calls) -> Column:
    marked, rows = rows_and_their_causes(calls, calls["flags"] & DEVICE_MARKS > 0)
    finished = np.zeros(len(calls), bool)
    finished[rows] = calls["device_ended_ns"][marked] > 0
    return finished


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
    ended = calls["seq"][marks]
    following = np.searchsorted(marks, np.arange(len(calls)))
    numbers = np.append(ended, ended[-1] + 1)[following]
    # Where calls are missing between two marks, the nearer one tells.
    for at in np.flatnonzero(np.diff(ended) > 1).tolist():
        rows = np.arange(marks[at] + 1, marks[at + 1])
        middle = (calls["call"][marks[at]] + calls["call"][marks[at + 1]]) // 2
        numbers[rows[calls["call"][rows] < middle]] = ended[at] + 1
    return np.asarray(numbers)


def global_peers(process: Process, calls: Calls) -> Column:
    peers = calls["peer"].copy()
    for id_, group in process.groups.items():
        rows = (calls["group"] == id_) & (calls["peer"] >= 0) & (calls["peer"] < len(group.ranks))
        if rows.any():
            peers[rows] = np.array(group.ranks)[calls["peer"][rows]]
    return peers
