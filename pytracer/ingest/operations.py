"""Operations and data types, as torch, NCCL and HCCL spell them."""

from __future__ import annotations

import re

from pytracer.trace.vocabulary import Dtype, Op

# The first that a name contains decides.
_OPS = (
    ("monitoredbarrier", Op.MONITORED_BARRIER),
    ("allreduce", Op.ALL_REDUCE),  # also NCCL's barrier, "all_reduce_barrier"
    ("barrier", Op.BARRIER),
    ("allgather", Op.ALL_GATHER),
    ("reducescatter", Op.REDUCE_SCATTER),
    ("alltoall", Op.ALL_TO_ALL),
    ("broadcast", Op.BROADCAST),
    ("reduce", Op.REDUCE),
    ("gather", Op.GATHER),
    ("scatter", Op.SCATTER),
    ("coalesced", Op.COALESCED),
    ("send", Op.SEND),
    ("recv", Op.RECV),
)
_DTYPES = {
    **{str(dtype).replace("_", ""): dtype for dtype in Dtype},
    "float": Dtype.FLOAT32,
    "double": Dtype.FLOAT64,
    "half": Dtype.FLOAT16,
    "bfp16": Dtype.BFLOAT16,
    "byte": Dtype.UINT8,
    "char": Dtype.INT8,
    "short": Dtype.INT16,
    "int": Dtype.INT32,
    "long": Dtype.INT64,
    "complexfloat": Dtype.COMPLEX64,
    "complexdouble": Dtype.COMPLEX128,
    "float8e4m3fn": Dtype.FLOAT8_E4M3,
}


def op_named(name: str) -> Op:
    letters = re.sub("[^a-z]", "", name.lower())
    return next((op for part, op in _OPS if part in letters), Op.UNKNOWN)


def dtype_named(name: str) -> Dtype:
    return _DTYPES.get(name.lower().replace("_", ""), Dtype.UNKNOWN)
