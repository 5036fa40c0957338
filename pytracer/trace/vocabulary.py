"""The codes in a call. They equal those in csrc/recorder/record.h; new ones go at the end."""

from __future__ import annotations

from enum import IntEnum, IntFlag


class Code(IntEnum):
    """An enumeration whose members print as they are spelt in traces and reports."""

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Layer(Code):
    TORCH = 0
    NCCL = 1
    HCCL = 2
    HOST = 3


class Op(Code):
    UNKNOWN = 0
    ALL_REDUCE = 1
    BROADCAST = 2
    REDUCE = 3
    ALL_GATHER = 4
    REDUCE_SCATTER = 5
    ALL_TO_ALL = 6
    GATHER = 7
    SCATTER = 8
    BARRIER = 9
    MONITORED_BARRIER = 10
    COALESCED = 11
    SEND = 12
    RECV = 13
    COMM_INIT = 14
    COMM_DESTROY = 15
    STEP = 16
    SPAN = 17
    GRAPH_LAUNCH = 18
    LANDMARK = 19

    @property
    def is_collective(self) -> bool:
        return self <= Op.COALESCED

    @property
    def is_point_to_point(self) -> bool:
        return self in (Op.SEND, Op.RECV)

    @property
    def has_root(self) -> bool:
        return self in (Op.BROADCAST, Op.REDUCE, Op.GATHER, Op.SCATTER)


class Landmark(Code):
    """The tag of a landmark."""

    BATCH = 1
    DATA_END = 2
    FORWARD = 3
    BACKWARD = 4
    ZERO_GRAD = 5
    SYNCED_METRIC = 6


class Dtype(Code):
    UNKNOWN = 0
    BOOL = 1
    INT8 = 2
    UINT8 = 3
    INT16 = 4
    UINT16 = 5
    INT32 = 6
    UINT32 = 7
    INT64 = 8
    UINT64 = 9
    INT128 = 10
    FLOAT16 = 11
    BFLOAT16 = 12
    FLOAT32 = 13
    FLOAT64 = 14
    COMPLEX32 = 15
    COMPLEX64 = 16
    COMPLEX128 = 17
    FLOAT8_E4M3 = 18
    FLOAT8_E5M2 = 19
    FLOAT8_OTHER = 20


DTYPE_BYTES = (0, 1, 1, 1, 2, 2, 4, 4, 8, 8, 16, 2, 2, 4, 8, 4, 8, 16, 1, 1, 1)


class ReduceOp(Code):
    NONE = 0
    SUM = 1
    AVG = 2
    PRODUCT = 3
    MIN = 4
    MAX = 5
    BAND = 6
    BOR = 7
    BXOR = 8
    CUSTOM = 9


class Flag(IntFlag):
    ASYNC = 1
    COALESCED = 2
    IN_BACKWARD = 4
    CAPTURED = 8
    WATCHED = 16
    REJECTED = 32
    DEVICE_TIMED = 64
    DEVICE_MARKED = 128
    REPLAY = 256


class Mark(Code):
    RETURNED = 0
    WAIT_BEGAN = 1
    WAIT_ENDED = 2
    DONE = 3
    FAILED = 4
    DEVICE_BEGAN = 5
    DEVICE_ENDED = 6
    PARENT = 7
    LABEL = 8
    FLAGS = 9
    SOURCE = 10
    CLEAR_FLAGS = 11


DEVICE_MARKS = (Flag.DEVICE_TIMED | Flag.DEVICE_MARKED).value  # either kind shows its end
NO_PEER = -1
NO_GROUP = -1
UNKNOWN_COUNT = -1
