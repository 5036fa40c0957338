"""Pairs each send with its receive."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from pytracer.analysis.model.calls.inferred_waits import counterpart
from pytracer.analysis.model.calls.recall import Recall
from pytracer.analysis.model.state import GroupState, Member, MessageClash
from pytracer.common.libraries import LIBRARIES
from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Past
from pytracer.trace.past import as_int64, message_digests
from pytracer.trace.trace import call_bytes, distinct
from pytracer.trace.vocabulary import Op


class _Side(Struct, frozen=True):
    keys: Column  # tag and position
    sizes: Column
    dtypes: Column
    ids: Column
    member: Member
    digests: Column  # what each adds to its channel's digest, or nothing if no sums are compared
    total: int  # that digest, over old calls too


class MessageMatcher:
    """Holds one side of a pair only until the other has been read."""

    def __init__(self, recall: Recall | None) -> None:
        self._recall = recall
        self._unpaired: dict[tuple[GroupState, int, int], _Side] = {}

    def add(self, group: GroupState, member: Member, calls: Calls, rows: Column) -> None:
        if member.index is None:
            return
        peers = calls["peer"][rows].astype(np.int64)
        channels = peers * 2 + (calls["op"][rows] == Op.SEND.value)
        is_placed = (peers >= 0) & (calls["seq"][rows] > 0)
        for channel in distinct(channels[is_placed]):
            own = calls.take(rows[is_placed & (channels == channel)])
            peer, op = channel // 2, Op.SEND if channel % 2 else Op.RECV
            tags, seqs = own["tag"].astype(np.int64), own["seq"]
            order = seqs.argsort(kind="stable")
            for tag, seq in dict(
                zip(tags[order].tolist(), seqs[order].tolist(), strict=True)
            ).items():
                member.messages[op, peer, tag] = seq
            if not member.process.sees.life or not group.group.aligned:
                continue
            digests = message_digests(own) if self._recall else seqs[:0]
            total = _total(member, peer, op, own["call"], digests) if self._recall else 0
            columns = tags << 32 | seqs, call_bytes(own), own["dtype"], own["call"]
            side = _Side(*columns, member, digests, total)
            pair = (group, member.index, peer) if op == Op.SEND else (group, peer, member.index)
            other = self._unpaired.pop(pair, None)
            if other is None:
                self._unpaired[pair] = side
            else:
                _compare(group, *((side, other) if op == Op.SEND else (other, side)))
                if self._recall and _unread(side, other, op) != _unread(
                    other, side, counterpart(op)
                ):
                    self._recall.everything_of([side.member.process, other.member.process])

    def drop_unpaired(self) -> None:
        self._unpaired.clear()


def _total(member: Member, peer: int, op: Op, ids: Column, digests: Column) -> int:
    past, channel = member.process.storage.past or Past(), (member.group_id, peer, op == Op.SEND)
    old = sum(own.total for own in past.channels if (own.group, own.peer, own.sends) == channel)
    return old + int(digests[ids > past.through].sum())


def _unread(side: _Side, other: _Side, op: Op) -> int:
    """The digest of the messages that the other side has too, and that were not compared."""
    tags, which = np.unique(side.keys >> 32, return_inverse=True)
    index = side.member.index or 0
    lasts = [other.member.messages.get((counterpart(op), index, tag), 0) for tag in tags.tolist()]
    is_unanswered = side.keys & 0xFFFFFFFF > np.array(lasts)[which]
    return as_int64(
        side.total - int(side.digests[is_unanswered | np.isin(side.keys, other.keys)].sum())
    )


def _compare(group: GroupState, send: _Side, recv: _Side) -> None:
    if all(
        map(
            np.array_equal,
            (send.keys, send.sizes, send.dtypes),
            (recv.keys, recv.sizes, recv.dtypes),
        )
    ):
        return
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
            group.message_clashes.append(
                MessageClash(send.member.rank, recv.member.rank, *ids, roomier)
            )
            return
