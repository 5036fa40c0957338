"""Small digests of recent calls, with which nodes notice a mismatch while the job runs.

A history is summed in blocks of 1, 8, 64, ... positions, and keeps the last few of each size. So
ranks that are far apart still have a block in common. A clash only calls for an analysis.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from pytracer.collector.collector import Collector, Recording
from pytracer.trace.calls import Calls, Column
from pytracer.trace.process import Event
from pytracer.trace.signatures import exchange_balance, signatures
from pytracer.trace.trace import call_bytes, distinct
from pytracer.trace.vocabulary import Flag, Op

_SIZES = (1, 8, 64, 512, 4096, 32768)
_BLOCKS_KEPT = 12
_MOST_HISTORIES = 128  # per rank
_MODULUS = 2**31 - 1

# By "history size position": the digest, the all_to_all balance, the members yet to add to it,
# and the members in all.
Blocks = dict[str, list[int]]


class History:
    def __init__(self, members: int):
        self.members = members
        self.position = 0
        self._totals = np.zeros(2, np.int64)
        self._marks = {size: deque([(0, 0, 0)], _BLOCKS_KEPT + 1) for size in _SIZES}

    def add(self, seqs: Column, digests: Column, balances: Column) -> None:
        first = np.arange(len(seqs))
        if (seqs[1:] <= seqs[:-1]).any():
            seqs, first = np.unique(seqs, return_index=True)
        new = slice(seqs.searchsorted(self.position, "right"), None)
        first, seqs = first[new], seqs[new]
        if not len(seqs):
            return
        if seqs[-1] - self.position != len(seqs):  # no block may span a gap
            for marks in self._marks.values():
                marks.clear()
            whole = int(np.flatnonzero(np.diff(seqs, prepend=self.position) > 1)[-1])
            first, seqs = first[whole:], seqs[whole:]
        values = np.stack([digests[first] * (2 * seqs + 1), balances[first]], axis=1)
        totals = self._totals + np.cumsum(values, axis=0)
        self.position, self._totals = int(seqs[-1]), totals[-1]
        for size, marks in self._marks.items():
            if rows := range(-int(seqs[0]) % size, len(seqs), size)[-_BLOCKS_KEPT - 1 :]:
                own = slice(rows.start, None, size)
                marks.extend(zip(seqs[own].tolist(), *totals[own].T.tolist(), strict=True))

    def blocks(self, name: str) -> Blocks:
        return {
            f"{name} {size} {end[0]}": [
                (end[1] - start[1]) % 2**64 % _MODULUS,
                (end[2] - start[2]) % 2**64,
                self.members - 1,
                self.members,
            ]
            for size, marks in self._marks.items()
            for start, end in pairwise(marks)
        }


def merge(parties: Iterable[Blocks]) -> tuple[Blocks, set[str]]:
    """The blocks of ranks or of nodes taken together, and those in which they clash."""
    merged: Blocks = {}
    clashes = set()
    for blocks in parties:
        for key, (digest, balance, missing, members) in blocks.items():
            if (known := merged.get(key)) is None:
                merged[key] = [digest, balance, missing, members]
                continue
            known[1] = (known[1] + balance) % 2**64
            known[2] -= members - missing
            if known[0] != digest or (known[1] and not known[2]):
                clashes.add(key)
    return merged, clashes


class Digests:
    def __init__(self) -> None:
        self.changes = 0
        self._histories: dict[Recording, dict[str, History]] = defaultdict(dict)
        self._groups: dict[Recording, dict[int, tuple[str, int, int]]] = defaultdict(dict)

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        for event in events:
            if event.name == "rank":
                self._drop_earlier_attempt(recording)
            elif event.name == "group" and event.data.get("aligned", True):
                data = event.data
                if data.get("index") is not None and data.get("size"):
                    self._groups[recording][data["id"]] = data["key"], data["index"], data["size"]
        if len(calls):
            self._add(recording, calls)
            self.changes += 1

    def tick(self, collector: Collector) -> None:
        return

    def close(self, collector: Collector, hurry: bool) -> None:
        return

    def merged(self) -> tuple[Blocks, set[str]]:
        histories = (pair for own in self._histories.values() for pair in own.items())
        return merge(history.blocks(name) for name, history in histories)

    def _drop_earlier_attempt(self, recording: Recording) -> None:
        ended = [known for known in self._groups if known.feed.finished]
        if any(known.file.rank == recording.file.rank for known in ended):
            for known in ended:
                del self._groups[known]
                self._histories.pop(known, None)

    def _add(self, recording: Recording, calls: Calls) -> None:
        histories = self._histories[recording]
        held = (calls["parent"] == 0) & (calls["flags"] & Flag.REJECTED.value == 0)
        held &= (calls["op"] <= Op.RECV.value) & (calls["seq"] > 0)
        is_message = calls["op"] >= Op.SEND.value
        digests = signatures(calls)
        if is_message.any():
            digests = np.where(is_message, call_bytes(calls) * 256 + calls["dtype"], digests)
        balances = np.zeros(len(calls), np.int64)
        for id_ in distinct(calls["group"][held]):
            if id_ not in self._groups[recording]:
                continue
            key, index, size = self._groups[recording][id_]
            in_group = held & (calls["group"] == id_)
            exchanges = in_group & (calls["op"] == Op.ALL_TO_ALL.value) & (calls["count_in"] >= 0)
            if exchanges.any():
                balances[exchanges] = exchange_balance(calls.take(exchanges), index, size)
            channels = _channels(calls, in_group & is_message, index)
            for name, rows in (("", np.flatnonzero(in_group & ~is_message)), *channels):
                if key + name not in histories and len(histories) < _MOST_HISTORIES:
                    histories[key + name] = History(2 if name else size)
                if len(rows) and (history := histories.get(key + name)):
                    history.add(calls["seq"][rows], digests[rows], balances[rows])


def _channels(calls: Calls, messages: Column, index: int) -> Iterator[tuple[str, Column]]:
    """Sends and receives count per pair and tag, and both sides give a channel the same name."""
    if not len(rows := np.flatnonzero(messages & (calls["peer"] >= 0))):
        return
    keys = calls["tag"][rows].astype(np.int64) << 32 | calls["peer"][rows] << 1
    keys |= calls["op"][rows] == Op.SEND
    for key in np.unique(keys)[:_MOST_HISTORIES].tolist():
        peer = (key & 0xFFFFFFFF) >> 1
        sender, receiver = (index, peer) if key & 1 else (peer, index)
        yield f"/{sender}>{receiver}/{key >> 32}", rows[keys == key]
