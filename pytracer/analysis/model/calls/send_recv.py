"""Pairs each send with its receive."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytracer.analysis.model.state import GroupState, Member, MessageClash
from pytracer.common.libraries import LIBRARIES
from pytracer.trace.calls import Calls, Column
from pytracer.trace.trace import call_bytes
from pytracer.trace.vocabulary import Op


@dataclass(frozen=True, slots=True)
class _Side:
    rank: int
    keys: Column  # tag and position
    sizes: Column
    dtypes: Column
    ids: Column


class MessageMatcher:
    """Holds one side of a pair only until the other has been read."""

    def __init__(self) -> None:
        self._unpaired: dict[tuple[GroupState, int, int], _Side] = {}

    def add(self, group: GroupState, member: Member, calls: Calls, rows: Column) -> None:
        rows = rows[(calls["peer"][rows] >= 0) & (calls["seq"][rows] > 0)]
        if member.index is None or not len(rows):
            return
        channels = calls["peer"][rows].astype(np.int64) * 2 + (calls["op"][rows] == Op.SEND)
        sizes = call_bytes(calls)
        for channel in np.unique(channels).tolist():
            own = rows[channels == channel]
            peer, op = channel // 2, Op.SEND if channel % 2 else Op.RECV
            tags, seqs = calls["tag"][own].astype(np.int64), calls["seq"][own]
            order = np.argsort(seqs, kind="stable")
            for tag, seq in dict(
                zip(tags[order].tolist(), seqs[order].tolist(), strict=True)
            ).items():
                member.messages[op, peer, tag] = seq
            if not member.process.sees.life or not group.group.aligned:
                continue
            side = _Side(
                member.rank, tags << 32 | seqs, sizes[own], calls["dtype"][own], calls["call"][own]
            )
            pair = (group, member.index, peer) if op == Op.SEND else (group, peer, member.index)
            other = self._unpaired.pop(pair, None)
            if other is None:
                self._unpaired[pair] = side
            else:
                _compare(group, *((side, other) if op == Op.SEND else (other, side)))


def _compare(group: GroupState, send: _Side, recv: _Side) -> None:
    _, sends, recvs = np.intersect1d(send.keys, recv.keys, return_indices=True)
    sent, room = send.sizes[sends], recv.sizes[recvs]
    known = (send.dtypes[sends] > 0) & (recv.dtypes[recvs] > 0)
    retyped = known & (send.dtypes[sends] != recv.dtypes[recvs])
    library = LIBRARIES.get(group.group.layer)
    retyped &= not (library and library.copies_bytes)
    for roomier, wrong in ((False, retyped | known & (sent > room)), (True, known & (sent < room))):
        if wrong.any():
            first = np.flatnonzero(wrong)[np.argmin(send.ids[sends][wrong])]
            ids = int(send.ids[sends[first]]), int(recv.ids[recvs[first]])
            group.message_clashes.append(MessageClash(send.rank, recv.rank, *ids, roomier))
            return
