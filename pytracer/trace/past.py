"""The sums that stand for a process's old calls, so that a verdict need not read those.

csrc/python/sketch.cpp works out the same sums for a long file that has none.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Channel, GroupSums, Past
from pytracer.trace.history import FINEST_STRIDE, mixed
from pytracer.trace.signatures import exchange_balance, signatures
from pytracer.trace.trace import call_bytes, distinct, holds_position
from pytracer.trace.vocabulary import DEVICE_MARKS, Op

if TYPE_CHECKING:
    from pytracer.trace.process import Group

LONGEST_WAITS = 3
_DIGESTS_PER_DOUBLING = 4


def added(past: Past, calls: Calls, groups: Mapping[int, Group]) -> Past:
    """`calls` are all those that follow `past`, up to some call."""
    held = holds_position(calls)
    collectives = held & (calls["op"] <= Op.COALESCED) & (calls["seq"] > 0)
    own, marks = calls.take(held), signatures(calls)
    sums = {known.group: known for known in past.groups}
    for id_ in distinct(calls["group"][collectives]):
        rows = np.flatnonzero(collectives & (calls["group"] == id_))
        known = sums.get(id_, GroupSums(id_))
        sums[id_] = _with_collectives(known, calls.take(rows), marks[rows], groups.get(id_))
    messages = held & (calls["op"] >= Op.SEND) & (calls["peer"] >= 0) & (calls["seq"] > 0)
    return Past(
        through=int(calls["call"][-1]),
        calls=past.calls + len(own),
        flags=past.flags | int(np.bitwise_or.reduce(calls["flags"])),
        longest_waits=tuple(sorted([*past.longest_waits, *_waits(calls, own)])[-LONGEST_WAITS:]),
        groups=tuple(sums.values()),
        channels=_with_messages(past.channels, calls.take(messages))
        if messages.any()
        else past.channels,
    )


def message_digests(calls: Calls) -> Column:
    """Equal for a send and the receive that fits it."""
    keys = calls["tag"].astype(np.int64) << 32 | calls["seq"]
    return mixed(keys, call_bytes(calls) * 256 + calls["dtype"])


def weighted_balances(exchanges: Calls, index: int, size: int) -> Column:
    """So that errors at two positions do not cancel."""
    return np.asarray(exchange_balance(exchanges, index, size) * (2 * exchanges["seq"] + 1))


def as_int64(number: int) -> int:
    """As a sum of int64 overflows."""
    return (number + 2**63) % 2**64 - 2**63


def _with_collectives(
    sums: GroupSums, calls: Calls, marks: Column, group: Group | None
) -> GroupSums:
    seqs = calls["seq"]
    order = np.argsort(seqs, kind="stable")
    totals = np.cumsum(mixed(seqs, marks)[order]) + np.int64(sums.total)
    marked = seqs[order] % FINEST_STRIDE == 0
    through = max(sums.through, int(seqs.max()))
    digests = [
        *sums.digests,
        *zip(seqs[order][marked].tolist(), totals[marked].tolist(), strict=True),
    ]
    exchanges = (calls["op"] == Op.ALL_TO_ALL) & (calls["count_in"] >= 0)
    balance = sums.balance
    if exchanges.any() and group and group.index is not None and 0 <= group.index < group.size:
        balance += int(weighted_balances(calls.take(exchanges), group.index, group.size).sum())
    kept = tuple(pair for pair in digests if _is_kept(pair[0], through))
    return replace(
        sums, through=through, total=int(totals[-1]), digests=kept, balance=as_int64(balance)
    )


def _is_kept(position: int, through: int) -> bool:
    """They thin out with age, on positions that every rank chooses alike."""
    return (position & -position) * 2 * _DIGESTS_PER_DOUBLING >= through - position


def _with_messages(channels: tuple[Channel, ...], calls: Calls) -> tuple[Channel, ...]:
    totals = {(own.group, own.peer, own.sends): own.total for own in channels}
    sends = calls["op"] == Op.SEND
    keys = calls["group"].astype(np.int64) << 33 | calls["peer"].astype(np.int64) << 1 | sends
    channel_keys, which = np.unique(keys, return_inverse=True)
    np.add.at(sums := np.zeros(len(channel_keys), np.int64), which, message_digests(calls))
    for key, total in zip(channel_keys.tolist(), sums.tolist(), strict=True):
        channel = key >> 33, key >> 1 & 0xFFFFFFFF, bool(key & 1)
        totals[channel] = as_int64(totals.get(channel, 0) + total)
    return tuple(Channel(*channel, total) for channel, total in totals.items())


def _waits(calls: Calls, own: Calls) -> list[int]:
    """The longest. Without a recorded end, a wait lasted at most until the next call."""
    marked = calls.take(calls["flags"] & DEVICE_MARKS > 0)
    issued, done = own["issued_ns"], own["done_ns"]
    unknown = issued if len(marked) else np.append(issued[1:], issued[-1:])
    ended = marked["device_ended_ns"]
    began = np.maximum(marked["issued_ns"], np.maximum.accumulate(np.append(0, ended))[:-1])
    lasted = np.append(np.where(done > 0, done, unknown) - issued, ended - began)
    return list(np.sort(lasted)[-LONGEST_WAITS:].tolist())
