"""One process's calls, as columns."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pytracer._readers import CallTable
from pytracer.trace.schema import CODES, COLUMNS, ROW, ROW_NAMES
from pytracer.trace.vocabulary import (
    NO_GROUP,
    NO_PEER,
    UNKNOWN_COUNT,
    Dtype,
    Flag,
    Layer,
    Op,
    ReduceOp,
)

Column = NDArray[Any]


def as_column(numbers: bytes) -> Column:
    return np.frombuffer(numbers, np.int64)


class Call(Struct, frozen=True):
    """A single row, for the few calls that a report speaks of. Each default means "unknown"."""

    call: int = 0
    parent: int = 0
    seq: int = 0
    count_in: int = UNKNOWN_COUNT
    count_out: int = UNKNOWN_COUNT
    issued_ns: int = 0
    returned_ns: int = 0
    wait_began_ns: int = 0
    wait_ended_ns: int = 0
    done_ns: int = 0
    device_began_ns: int = 0
    device_ended_ns: int = 0
    group: int = NO_GROUP
    peer: int = NO_PEER
    tag: int = 0
    thread: int = 0
    site: int = 0
    label: int = 0
    error: int = 0
    flags: int = 0
    layer: Layer = Layer.TORCH
    op: Op = Op.UNKNOWN
    dtype: Dtype = Dtype.UNKNOWN
    reduce_op: ReduceOp = ReduceOp.NONE
    splits: tuple[int, ...] = ()

    def has(self, flag: Flag) -> bool:
        return bool(self.flags & flag.value)


_CALL_FIELDS = [name for name in Call.__struct_fields__ if name in ROW_NAMES]
_STARTS = accumulate([0, *(dtype.itemsize for _, dtype in COLUMNS)])
_PLACES = {name: (dtype, start) for (name, dtype), start in zip(COLUMNS, _STARTS, strict=False)}
_CODED_FIELDS = [(_CALL_FIELDS.index(name), list(codes)) for name, codes in CODES.items()]


class Splits(Struct, frozen=True):
    """Ragged per-peer counts: row i owns `values[starts[i]:ends[i]]`."""

    starts: Column
    ends: Column
    values: Column

    @classmethod
    def from_lengths(cls, lengths: Column, values: Column) -> Splits:
        ends = np.cumsum(lengths, dtype=np.int64)
        return cls(ends - lengths, ends, values)

    def of(self, row: int) -> list[int]:
        return list(self.values[self.starts[row] : self.ends[row]].tolist())


class _Selected(dict[str, Column]):
    """Copies a column when it is first used: most users of a selection need only a few."""

    def __init__(self, calls: Calls, selection: Column):
        self._calls, self._rows = calls, np.arange(len(calls))[selection]

    def __missing__(self, name: str) -> Column:
        column = self[name] = np.asarray(self._calls[name][self._rows])
        return column

    def row(self, index: int) -> Call:
        return self._calls.row(int(self._rows[index]))

    def table(self) -> CallTable:
        return self._calls.table().take(self._rows)


class _InTable(dict[str, Column]):
    """Views a column when it is first used: aligning a rank seldom needs any."""

    def __init__(self, table: CallTable):
        self.table, self._rows = table, len(table)
        self._bytes: memoryview | None = None

    def __missing__(self, name: str) -> Column:
        self._bytes = memoryview(self.table) if self._bytes is None else self._bytes
        dtype, start = _PLACES[name]
        view = self[name] = np.ndarray(self._rows, dtype, self._bytes, self._rows * start)
        return view


class Calls:
    """Calls in order of issue. `calls["seq"]` is a numpy column; `calls.row(i)` is a `Call`."""

    def __init__(self, columns: Mapping[str, Column] | Column, splits: Splits | None = None):
        self._columns = columns
        self.splits = splits

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Calls:
        """Columns from rows. Rows without an id are numbered by position, from 1."""
        listed = list(calls)
        rows = np.array([tuple(getattr(c, name) for name in ROW_NAMES) for c in listed], ROW)
        rows["call"] = np.where(rows["call"] == 0, np.arange(1, len(rows) + 1), rows["call"])
        values = np.array([count for call in listed for count in call.splits], np.int64)
        lengths = np.array([len(call.splits) for call in listed], np.int64)
        return cls(rows, Splits.from_lengths(lengths, values) if len(values) else None)

    @classmethod
    def in_table(cls, table: CallTable) -> Calls:
        parts = table.splits()
        splits = Splits(*map(as_column, parts)) if parts else None
        return cls(_InTable(table), splits)

    def table(self) -> CallTable:
        """As native code reads them. That takes a copy, unless they came from there."""
        if isinstance(self._columns, _InTable):
            return self._columns.table
        if isinstance(self._columns, _Selected):
            return self._columns.table()
        ragged = (self.splits.starts, self.splits.ends, self.splits.values) if self.splits else ()
        columns = [np.asarray(self[name], dtype) for name, dtype in COLUMNS]
        return CallTable(columns, [np.asarray(part, np.int64) for part in ragged])

    def __len__(self) -> int:
        return len(self["call"])

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def row(self, index: int) -> Call:
        if isinstance(self._columns, _Selected | _Joined):  # or it would copy every column
            return self._columns.row(index)
        if isinstance(self._columns, _InTable) and index >= 0:
            values = list(self._columns.table.row(index))
        else:
            values = [self._columns[name].item(index) for name in _CALL_FIELDS]
        for at, members in _CODED_FIELDS:
            values[at] = members[values[at]]
        if self.splits is not None:
            values.append(tuple(self.splits.of(index)))
        return Call(*values)

    def take(self, selection: Column) -> Calls:
        """The rows at these indices, or where this mask is true."""
        splits = self.splits and Splits(
            self.splits.starts[selection], self.splits.ends[selection], self.splits.values
        )
        return Calls(_Selected(self, selection), splits)

    def between(self, start: int, end: int) -> Calls:
        """These rows, without a copy."""
        splits = self.splits and Splits(
            self.splits.starts[start:end], self.splits.ends[start:end], self.splits.values
        )
        return Calls({name: self[name][start:end] for name in ROW_NAMES}, splits)


def merged(parts: Sequence[Calls]) -> Calls:
    """In order of issue. Of a call that several parts have, the last part's row is taken."""
    if len(parts) == 1:
        return parts[0]
    joined = Calls(_Joined(parts), _joined_splits(parts))
    ids = joined["call"]
    if (ids[1:] > ids[:-1]).all():
        return joined
    order = np.argsort(ids, kind="stable")
    return joined.take(order[np.append(np.diff(ids[order]) > 0, True)])


class _Joined(dict[str, Column]):
    def __init__(self, parts: Sequence[Calls]):
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]

    def __missing__(self, name: str) -> Column:
        column = self[name] = np.concatenate([part[name] for part in self._parts])
        return column

    def row(self, index: int) -> Call:
        index = range(self._starts[-1])[index]
        part = bisect_right(self._starts, index) - 1
        return self._parts[part].row(index - self._starts[part])


def _joined_splits(parts: Sequence[Calls]) -> Splits | None:
    if not any(part.splits for part in parts):
        return None
    starts, ends, values, base = [], [], [], 0
    for part in parts:
        own = part.splits or Splits.from_lengths(np.zeros(len(part)), np.empty(0, np.int64))
        starts.append(own.starts + base)
        ends.append(own.ends + base)
        values.append(own.values)
        base += len(own.values)
    return Splits(*map(np.concatenate, (starts, ends, values)))
