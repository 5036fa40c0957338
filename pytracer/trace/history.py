"""What a trace keeps of a group's collectives once their rows are dropped to save disk.

Running digests show whether ranks diverged. While there is room, the calls themselves are kept
too, without their times: training repeats itself, so they compress to almost nothing.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from msgspec import to_builtins

from pytracer.common.message import _
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.events import StoredHistory
from pytracer.trace.process import DAMAGE, Process
from pytracer.trace.vocabulary import Dtype, Op, ReduceOp

FINEST_STRIDE = 256
_KIND_FIELDS = ("op", "dtype", "reduce_op", "count_in", "count_out", "peer", "label", "site")
_MOST_CALLS_PER_STRETCH = 1 << 26


def mixed(seqs: Column, marks: Column) -> Column:
    """What each call adds to a digest. Its position is part of that, so order matters."""
    weighted = (marks ^ (marks >> 31)) * (2 * seqs + 1)
    return np.asarray(weighted ^ (weighted >> 29))


@dataclass
class History:
    group: int
    through: int = 0  # the last position that is digested
    total: int = 0  # the digest there
    stride: int = FINEST_STRIDE
    digests: list[int] = field(default_factory=list)  # at stride, 2 * stride, ...
    stretches: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def of(cls, process: Process) -> dict[int, History]:
        try:
            return {stored.group: cls._from(stored) for stored in process.all(StoredHistory)}
        except DAMAGE as error:  # these are large, so they are not checked with the other events
            process.storage.problem = _("{path} is damaged: {why}", path=process.source, why=error)
            return {}

    @classmethod
    def _from(cls, stored: StoredHistory) -> History:
        numbers = stored.group, stored.through, stored.total, stored.stride
        return cls(*numbers, list(stored.digests), to_builtins(list(stored.stretches)))

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    def running_digests(self, seqs: Column, marks: Column) -> tuple[Column, Column]:
        """Each position after `through` and the digest there, up to the first gap."""
        later = seqs > self.through
        seqs, marks = seqs[later], marks[later]
        unbroken = int(np.count_nonzero(seqs == self.through + 1 + np.arange(len(seqs))))
        seqs, marks = seqs[:unbroken], marks[:unbroken]
        return seqs, np.cumsum(mixed(seqs, marks)) + np.int64(self.total)

    def checkpoints(self, seqs: Column, marks: Column) -> tuple[Column, Column]:
        """Positions and digests to compare with other ranks', from the start to the last row."""
        positions, digests = self.running_digests(seqs, marks)
        wanted = positions % FINEST_STRIDE == 0
        old = self.stride * np.arange(1, len(self.digests) + 1)
        kept = np.array(self.digests, np.int64)
        return np.append(old, positions[wanted]), np.append(kept, digests[wanted])

    def absorb(self, calls: Calls, marks: Column) -> None:
        """Adds collectives, in order of position, whose rows are about to be dropped."""
        positions, digests = self.running_digests(calls["seq"], marks)
        if not len(positions):
            return
        rows = np.searchsorted(calls["seq"], positions)
        self.stretches.append(_encode(calls.take(rows), marks[rows]))
        self.digests += digests[positions % self.stride == 0].tolist()
        self.through, self.total = int(positions[-1]), int(digests[-1])

    def shrink(self) -> bool:
        """Gives up the oldest calls, or with none left every other digest. False if it cannot."""
        if self.stretches:
            del self.stretches[0]
        elif self.digests:
            self.stride, self.digests = 2 * self.stride, self.digests[1::2]
        else:
            return False
        return True

    def calls_between(self, after: int, through: int) -> list[Call]:
        return [
            call for stretch in self.stretches for call in self._decode(stretch, after, through)
        ]

    def _decode(self, stretch: Mapping[str, Any], after: int, through: int) -> list[Call]:
        first = stretch["first"]
        seqs = range(max(after + 1, first), min(through + 1, first + stretch["count"]))
        if not seqs:
            return []
        packed = base64.b64decode(stretch["order"])
        order = np.frombuffer(
            zlib.decompressobj().decompress(packed, 4 * _MOST_CALLS_PER_STRETCH), "<u4"
        )
        return [self._call(seq, stretch["kinds"][order[seq - first]]) for seq in seqs]

    def _call(self, seq: int, kind: list[Any]) -> Call:
        fields = dict(zip(_KIND_FIELDS, kind, strict=False))
        op, dtype, reduce_op = (fields.pop(name) for name in _KIND_FIELDS[:3])
        codes: dict[str, Any] = {
            "op": Op(op),
            "dtype": Dtype(dtype),
            "reduce_op": ReduceOp(reduce_op),
        }
        return Call(seq=seq, group=self.group, splits=tuple(kind[-1]), **codes, **fields)


def _encode(calls: Calls, marks: Column) -> dict[str, Any]:
    _, examples, order = np.unique(marks + calls["site"], return_index=True, return_inverse=True)
    kinds = calls.take(examples)
    rows = np.stack([kinds[name].astype(np.int64) for name in _KIND_FIELDS], axis=1).tolist()
    for index, row in enumerate(rows):
        row.append([] if kinds.splits is None else kinds.splits.of(index))
    return {
        "first": int(calls["seq"][0]),
        "count": len(calls),
        "kinds": rows,
        "order": base64.b64encode(zlib.compress(order.astype("<u4").tobytes())).decode(),
    }
