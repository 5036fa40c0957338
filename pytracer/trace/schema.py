"""The columns of a trace file. docs/trace-format.md describes them."""

from __future__ import annotations

import numpy as np

from pytracer.trace.vocabulary import Code, Dtype, Layer, Op, ReduceOp

FORMAT_VERSION = 2
HEADER_KEY = b"pytracer"

# In the order and alignment of `Row` in csrc/python/call_log.h.
ROW = np.dtype(
    [
        ("call", "i8"),
        ("parent", "i8"),
        ("seq", "i8"),
        ("count_in", "i8"),
        ("count_out", "i8"),
        ("issued_ns", "i8"),
        ("returned_ns", "i8"),
        ("wait_began_ns", "i8"),
        ("wait_ended_ns", "i8"),
        ("done_ns", "i8"),
        ("device_began_ns", "i8"),
        ("device_ended_ns", "i8"),
        ("group", "i4"),
        ("peer", "i4"),
        ("tag", "i4"),
        ("thread", "i4"),
        ("site", "i4"),
        ("label", "i4"),
        ("error", "i4"),
        ("flags", "i2"),
        ("layer", "i1"),
        ("op", "i1"),
        ("dtype", "i1"),
        ("reduce_op", "i1"),
    ],
    align=True,
)
ROW_NAMES: tuple[str, ...] = ROW.names or ()
COLUMNS = [(name, ROW[name]) for name in ROW_NAMES]
LAYOUT = " ".join(f"{name}:{dtype.itemsize}" for name, dtype in COLUMNS).encode()
LAYOUT += b" splits:list event:text detail:text"

CODES: dict[str, type[Code]] = {"layer": Layer, "op": Op, "dtype": Dtype, "reduce_op": ReduceOp}
