"""One rank's Flight Recorder dump, as columns in the vocabulary of calls."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from pytracer._readers import read_dump
from pytracer.ingest.mentions import ranks_in
from pytracer.ingest.operations import dtype_named, op_named
from pytracer.trace.calls import Column
from pytracer.trace.vocabulary import NO_PEER, Dtype, Op

_NUMBERS = [(name, "i8") for name in ("issued_ns", "done_ns", "count_in", "count_out")]
# `Entry` in csrc/python/dump_bindings.cpp. Sends and receives that were batched share a block.
_READ = np.dtype(
    [
        ("seq", "i8"),
        ("block", "i8"),
        *_NUMBERS,
        *((name, "i4") for name in ("kind", "stack", "completed", "retired")),
    ]
)
_CODES = [("peer", "i4"), ("op", "i1"), ("dtype", "i1")]
ENTRY = np.dtype([("seq", "i8"), *_NUMBERS, ("stack", "i4"), *_CODES, ("done", "?")])
_PAIR = re.compile(r"(\d{1,6}) ?(?:->|<-) ?(\d{1,6})")


@dataclass
class DumpedGroup:
    description: str = ""
    backend: str = ""
    ranks: tuple[int, ...] = ()
    index: int | None = None
    entries: Column = field(default_factory=lambda: np.zeros(0, ENTRY))

    @property
    def collectives(self) -> Column:
        """Their rows among the entries."""
        return np.flatnonzero(self.entries["op"] <= Op.COALESCED)


@dataclass
class Dump:
    source: str
    stacks: list[bytes]  # see read_dump
    groups: dict[str, DumpedGroup] = field(default_factory=lambda: defaultdict(DumpedGroup))
    wrapped: bool = False  # its oldest entries are missing
    unnamed_ranks: tuple[int, ...] = ()  # gloo lists the ranks of one group, without its name
    default_position: int | None = None


def parse_dump(source: str, pickled: bytes) -> Dump:
    data, kinds, stacks, first_id, configs, statuses = read_dump(pickled)
    dump = Dump(source, [_shared(stack) for stack in stacks])
    read = np.frombuffer(data, _READ)
    # With calls under way and no entries, recording was off.
    unrecorded = not len(read) and any(max(done, 0) < last for last, done in statuses.values())
    dump.wrapped = first_id > 0 or unrecorded
    if 0 in statuses and not unrecorded:
        dump.default_position = max(statuses[0][0], 0)
    _add_entries(dump, read, kinds)
    for name, description, ranks in map(fields_of, configs):
        if name:
            group = dump.groups[name]
            group.ranks, group.description = _ranks(ranks), group.description or description
        else:
            dump.unnamed_ranks = _ranks(ranks)
    return dump


def fields_of(row: bytes) -> list[str]:
    return row.decode(errors="replace").split("\0")[:-1]


@lru_cache(maxsize=4096)
def _shared(stack: bytes) -> bytes:
    """All ranks have the same few stacks, so they keep one copy."""
    return stack


@lru_cache(maxsize=64)
def _ranks(text: str) -> tuple[int, ...]:
    return tuple(ranks_in(text))


@lru_cache(maxsize=4096)
def _meaning(title: str, dtype: str) -> tuple[int | None, tuple[int, Op, Dtype]]:
    """The rank's own place in the group, if the title has it, and the call's codes."""
    op, pair = op_named(title), _PAIR.search(title)
    if pair and op.is_point_to_point:
        return int(pair[1]), (int(pair[2]), op, dtype_named(dtype))
    return None, (NO_PEER, op, dtype_named(dtype))


def _add_entries(dump: Dump, read: Column, kinds: list[bytes]) -> None:
    codes, owners = np.zeros(len(kinds), _CODES), np.zeros(len(kinds), np.intp)
    names: dict[str, int] = {}
    for kind, (name, description, local_id, title, dtype) in enumerate(map(fields_of, kinds)):
        name = name or local_id or "0"
        group, owners[kind] = dump.groups[name], names.setdefault(name, len(names))
        group.description = description
        group.backend, _, title = title.rpartition(":")
        index, codes[kind] = _meaning(title, dtype)
        group.index = group.index if index is None else index
    owner = owners[read["kind"]]
    order = np.argsort(owner, kind="stable")
    for name, rows in zip(names, np.split(order, np.cumsum(np.bincount(owner))), strict=False):
        group, own = dump.groups[name], read if len(names) == 1 else read.take(rows)
        group.entries = _settled(_entries(own, codes, group.backend), own["block"], group.backend)


def _entries(read: Column, codes: Column, backend: str) -> Column:
    entries = np.empty(len(read), ENTRY)
    for name in ("count_in", "count_out", "stack"):
        entries[name] = read[name]
    for name in ("issued_ns", "done_ns"):
        entries[name] = np.maximum(read[name], 0)
    for name, _ in _CODES:
        entries[name] = codes[name][read["kind"]]
    entries["seq"] = np.where(entries["op"] <= Op.COALESCED, np.maximum(read["seq"], 0), 0)
    # gloo's entries stay "scheduled" for ever.
    entries["done"] = read["completed"] | (read["retired"] if backend == "gloo" else 0)
    return entries


def _settled(entries: Column, blocks: Column, backend: str) -> Column:
    """Only the entry that closes a coalesced block has a state, and the block is one position."""
    op, seq, done = entries["op"], entries["seq"], entries["done"]
    message = op > Op.COALESCED
    closes = np.append(False, message[:-1] & (op[1:] == Op.COALESCED))
    repeats = np.append(False, (seq[1:] == seq[:-1]) & (seq[1:] > 0))
    if (merged := closes | repeats).any():
        batched = np.append(False, message[1:] & message[:-1] & (blocks[1:] == blocks[:-1]))
        starts = ~(merged | batched)
        last = np.flatnonzero(np.append(starts[1:], True))[np.cumsum(starts) - 1]
        done[:] = np.where(merged[last], done[last], done)
        op[np.flatnonzero(repeats) - 1] = Op.COALESCED
        entries = entries[~merged]
    # A stream runs in order. On gloo only a barrier waits for the calls before it.
    seq, done = entries["seq"], entries["done"]
    in_order = done & (entries["op"] == Op.BARRIER) if backend == "gloo" else done
    done |= (seq > 0) & (seq <= seq[in_order].max(initial=0))
    return entries
