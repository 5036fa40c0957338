"""What must agree between ranks for a collective to work, and nothing more."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from pytracer.common.libraries import LIBRARIES
from pytracer.trace.calls import Call, Calls, Column, as_column
from pytracer.trace.vocabulary import (
    DTYPE_BYTES,
    NO_PEER,
    UNKNOWN_COUNT,
    Dtype,
    Layer,
    Op,
    ReduceOp,
)

# The count that is the same on every rank. Gather and scatter hold the whole only on the root,
# and all_to_all agrees only pair by pair.
_BY_INPUT = (Op.ALL_REDUCE, Op.BROADCAST, Op.REDUCE, Op.REDUCE_SCATTER, Op.GATHER)
_BY_OUTPUT = (Op.ALL_GATHER, Op.SCATTER)
_WITH_SHARES = (Op.ALL_GATHER, Op.REDUCE_SCATTER)
_ONLY_COPIED = (Op.ALL_GATHER, Op.BROADCAST)
_COPY_BYTES = [Layer[name.upper()] for name, library in LIBRARIES.items() if library.copies_bytes]

_USES_INPUT = np.array([op in _BY_INPUT for op in Op], np.int64)
_USES_OUTPUT = np.array([op in _BY_OUTPUT for op in Op], np.int64)
_HAS_SHARES = np.array([op in _WITH_SHARES for op in Op])
_ODD = [np.int64(n) for n in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)]


class Field(Enum):
    OP = auto()
    PARAMETER = auto()
    SIZE = auto()
    DTYPE = auto()
    REDUCE_OP = auto()
    ROOT = auto()
    SPLIT = auto()


def signatures(calls: Calls) -> Column:
    """A number per call. Calls with equal numbers agree; `differences` decides for the rest."""
    return as_column(calls.table().signatures())


def known_fields(calls: Calls) -> Column:
    """A row per call, of what `differences` compares. What is unknown is 0."""
    op = calls["op"].astype(np.intp)
    size = (calls["count_in"] + 1) * _USES_INPUT[op] + (calls["count_out"] + 1) * _USES_OUTPUT[op]
    dtype = calls["dtype"].astype(np.int64)
    as_bytes = _as_bytes(calls)
    size = np.where(as_bytes, np.maximum(size - 1, 0) * np.array(DTYPE_BYTES)[dtype], size)
    shares = np.zeros(len(op), np.int64)
    if calls.splits is not None:
        for row in np.flatnonzero(_HAS_SHARES[op] & (calls.splits.ends > calls.splits.starts)):
            shares[row] = hash(tuple(calls.splits.of(int(row))))
    fields = (
        op,
        calls["label"],
        size,
        dtype * ~as_bytes,
        calls["reduce_op"],
        calls["peer"] + 1,
        shares,
    )
    is_definite = (op != Op.UNKNOWN) & (op != Op.COALESCED)
    return np.asarray(np.stack(fields, axis=1) * is_definite[:, None])


def agreed_count(call: Call) -> int:
    if call.op in _BY_INPUT:
        return call.count_in
    return call.count_out if call.op in _BY_OUTPUT else UNKNOWN_COUNT


def differences(a: Call, b: Call) -> list[Field]:
    """The fields in which two collectives clash. What either does not know is no clash."""
    if a.op != b.op:
        vague = {a.op, b.op} & {Op.UNKNOWN, Op.COALESCED}
        return [] if vague else [Field.OP]
    fields = {
        Field.PARAMETER: (a.label, b.label, 0),
        Field.SIZE: (agreed_count(a), agreed_count(b), UNKNOWN_COUNT),
        Field.DTYPE: (a.dtype, b.dtype, Dtype.UNKNOWN),
        Field.REDUCE_OP: (a.reduce_op, b.reduce_op, ReduceOp.NONE),
        Field.ROOT: (a.peer, b.peer, NO_PEER),
    }
    found = [name for name, (x, y, unknown) in fields.items() if unknown not in (x, y) and x != y]
    if a.op in _WITH_SHARES and a.splits != b.splits and Field.SIZE not in found:
        found.append(Field.SPLIT)
    return found


def exchange_balance(calls: Calls, index: int, size: int) -> Column:
    """For each all_to_all of one member: numbers that sum to 0 over all members if splits agree.

    Each count is weighted by its sender and receiver, added by the one and taken by the other.
    """
    members = np.arange(1, size + 1, dtype=np.int64)
    as_sender, as_receiver = _scramble(members), _scramble(-members)
    sent_weights, received_weights = as_receiver * as_sender[index], as_sender * as_receiver[index]
    balance = calls["count_in"] // size * sent_weights.sum()
    balance -= calls["count_out"] // size * received_weights.sum()
    if calls.splits is not None:
        rows = np.flatnonzero(calls.splits.ends - calls.splits.starts == 2 * size)
        counts = calls.splits.values[calls.splits.starts[rows, None] + np.arange(2 * size)]
        balance[rows] = counts @ np.concatenate([sent_weights, -received_weights])
    return np.asarray(balance)


def exchange_counts(call: Call, size: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """What an all_to_all sends to each member, and what it expects from each."""
    if len(call.splits) == 2 * size:
        return call.splits[:size], call.splits[size:]
    return (call.count_in // size,) * size, (call.count_out // size,) * size


def _as_bytes(calls: Calls) -> Column:
    return np.isin(calls["layer"], _COPY_BYTES) & np.isin(calls["op"], _ONLY_COPIED)


def _scramble(values: Column) -> Column:
    values = values * _ODD[0]
    return np.asarray((values ^ (values >> 29)) * _ODD[1] | 1)
