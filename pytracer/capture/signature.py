"""Turns the arguments of a c10d op into a call. csrc/torch/signature.h has the same rules."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from pytracer.capture.native import NativeCall, new_call
from pytracer.trace.vocabulary import Dtype, Flag, Layer, Op, ReduceOp

_BY_FRAGMENT = {
    "allreduce": Op.ALL_REDUCE,
    "allgather": Op.ALL_GATHER,
    "alltoall": Op.ALL_TO_ALL,
    "reduce_scatter": Op.REDUCE_SCATTER,
    "broadcast": Op.BROADCAST,
    "monitored_barrier": Op.MONITORED_BARRIER,
    "barrier": Op.BARRIER,
    "reduce": Op.REDUCE,
    "gather": Op.GATHER,
    "scatter": Op.SCATTER,
    "send": Op.SEND,
    "recv": Op.RECV,
}
_UNDESCRIBED = bytes(new_call(Layer.TORCH, Op.UNKNOWN))
_WITH_SPLITS = (Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL)
# Plain numbers, here and in the kernel: reading an enum's member costs more than the rest.
_ASYNC, _CUSTOM = Flag.ASYNC.value, ReduceOp.CUSTOM.value


class Signature:
    def __init__(self, schema: Any):
        self.op = next((op for part, op in _BY_FRAGMENT.items() if part in schema.name), Op.UNKNOWN)
        self._code = self.op.value
        self._flags = Flag.COALESCED.value if "coalesced" in schema.name else 0
        self._has_splits = self.op in _WITH_SPLITS and not self._flags
        self._defaults = tuple(argument.default_value for argument in schema.arguments)
        names = [argument.name for argument in schema.arguments]
        types = [str(argument.type) for argument in schema.arguments]

        def named(*wanted: str) -> int | None:
            return next((names.index(name) for name in wanted if name in names), None)

        def typed(wanted: str) -> int | None:
            return next((index for index, type_ in enumerate(types) if wanted in type_), None)

        self.group = typed("c10d.ProcessGroup")
        self._reduce_op = typed("c10d.ReduceOp")
        self._peer = named("root_rank", "dst", "src")
        self._tag = named("tag")
        self._async = named("async_op", "asyncOp")
        self._sizes = named("input_split_sizes"), named("output_split_sizes")
        # Tensors come before the group: one for an op in place, else the output and the input.
        self._tensors = [i for i, type_ in enumerate(types[: self.group]) if "Tensor" in type_]
        self.plan = self._plan() if self._tensors and self.group is not None else b""
        if self.op in (Op.BARRIER, Op.MONITORED_BARRIER):
            self._tensors = []

    def _plan(self) -> bytes:
        """`Plan` of csrc/boxes, or nothing if a call needs its source found."""
        if self.op == Op.RECV and self._peer is None:
            return b""
        tensors = self._tensors[0], self._tensors[-1]
        needed = self.group, *tensors, self._reduce_op, self._peer, self._tag, *self._sizes
        indices = [-1 if index is None else index for index in (*needed, self._async)]
        is_async = self._async is not None and bool(self._defaults[self._async])
        return struct.pack(
            "13b", self._code, self._flags, max(indices[:-1]) + 1, *indices, is_async
        )

    def read(self, given: tuple[Any, ...], group: int, size: int, flags: int) -> NativeCall:
        arguments = given + self._defaults[len(given) :]
        flags |= self._flags
        if self._async is not None and arguments[self._async]:
            flags |= _ASYNC
        call = NativeCall.from_buffer_copy(_UNDESCRIBED)
        call.op, call.group, call.flags = self._code, group, flags
        if self._peer is not None:
            call.peer = arguments[self._peer]
        if self._tag is not None:
            call.tag = arguments[self._tag]
        if self._reduce_op is not None:
            call.reduce_op = self._reduction(arguments[self._reduce_op])
        if not self._tensors:
            return call
        output, input_ = arguments[self._tensors[0]], arguments[self._tensors[-1]]
        call.count_out = count = _count(output, call)
        call.count_in = count if input_ is output else _count(input_, call)
        if self._has_splits and (splits := self._splits(arguments, output, input_, size)):
            call.set_splits(splits)
        return call

    def _reduction(self, boxed: Any) -> int:
        try:
            return min(int(boxed.op()) + 1, _CUSTOM)
        except AttributeError:  # an old torch does not show it
            self._reduce_op = None
            return 0

    def _splits(
        self, arguments: Sequence[Any], output: Any, input_: Any, members: int
    ) -> list[int]:
        if self.op in (Op.ALL_GATHER, Op.REDUCE_SCATTER):
            return _uneven_shares(output if self.op == Op.ALL_GATHER else input_)
        if self._sizes[0] is None or self._sizes[1] is None:
            return [tensor.numel() for tensor in (*input_, *output)]
        sent, received = arguments[self._sizes[0]], arguments[self._sizes[1]]
        if not sent and not received:
            return []
        return _row_counts(input_, sent, members) + _row_counts(output, received, members)


@cache
def dtype_of(dtype: Any) -> int:
    name = str(dtype).removeprefix("torch.").replace("e4m3fn", "e4m3").upper()
    other = Dtype.FLOAT8_OTHER if name.startswith("FLOAT8") else Dtype.UNKNOWN
    return Dtype.__members__.get(name, other).value


def _count(value: Any, call: NativeCall) -> int:
    total = 0
    for item in value if type(value) is list else (value,):
        if type(item) is list:
            total += _count(item, call)
        else:
            call.dtype = dtype_of(item.dtype)
            total += item.numel()
    return total


def _uneven_shares(value: Any) -> list[int]:
    if not isinstance(value, list) or len(value) != 1:
        return []
    shares = [tensor.numel() for tensor in value[0]]
    return shares if len(set(shares)) > 1 else []


def _row_counts(tensor: Any, sizes: Sequence[int], members: int) -> list[int]:
    """Split sizes count rows; none means equal shares."""
    if not sizes:
        return [tensor.numel() // members] * members
    rows = tensor.size(0) if tensor.dim() else 1
    return [size * (tensor.numel() // rows if rows else 0) for size in sizes]
