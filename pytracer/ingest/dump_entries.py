"""One rank's Flight Recorder dump, checked and in the vocabulary of calls."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from pytracer.ingest.mentions import ranks_in
from pytracer.ingest.operations import dtype_named, op_named
from pytracer.ingest.streams import Unreadable
from pytracer.trace.calls import Call
from pytracer.trace.process import Frame
from pytracer.trace.vocabulary import NO_PEER, UNKNOWN_COUNT, Flag, Op

_PAIR = re.compile(r"(\d{1,6}) ?(?:->|<-) ?(\d{1,6})")
_MOST_FRAMES = 128


@dataclass(slots=True)
class Entry:
    call: Call
    stack: tuple[Frame, ...]
    done: bool
    block: int  # sends and receives that were batched share it


@dataclass
class DumpedGroup:
    description: str = ""
    backend: str = ""
    ranks: tuple[int, ...] = ()
    index: int | None = None
    entries: list[Entry] = field(default_factory=list)

    @property
    def collectives(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.call.op.is_collective]


@dataclass
class Dump:
    source: str
    groups: dict[str, DumpedGroup] = field(default_factory=lambda: defaultdict(DumpedGroup))
    wrapped: bool = False  # its oldest entries were overwritten
    unnamed_ranks: tuple[int, ...] = ()  # gloo lists the ranks of one group, without its name
    default_position: int | None = None


def parse_dump(source: str, data: Mapping[str, Any]) -> Dump:
    dump = Dump(source)
    try:
        entries = data.get("entries") or []
        for entry in entries:
            _add_entry(dump, entry)
        dump.wrapped = bool(entries) and _integer(entries[0].get("record_id", 1)) > 0
        for name, config in (data.get("pg_config") or {}).items():
            _add_config(dump, _text(name), config)
        if status := (data.get("pg_status") or {}).get("0"):
            dump.default_position = max(_integer(status.get("last_enqueued_collective", 0)), 0)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise Unreadable("is a damaged Flight Recorder dump") from None
    for group in dump.groups.values():
        _settle(group)
    return dump


def _integer(value: Any) -> int:
    number = int(value or 0)
    if abs(number) >= 1 << 63:
        raise ValueError(value)
    return number


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(type(value))
    return str(value)[:1000].encode(errors="replace").decode()


def _add_config(dump: Dump, name: str, config: Mapping[str, Any]) -> None:
    listed = config.get("ranks", "")
    ranks = _ranks(listed if isinstance(listed, str) else " ".join(map(_text, listed)))
    if not name:
        dump.unnamed_ranks = ranks
        return
    group = dump.groups[name]
    group.ranks, group.description = ranks, group.description or _text(config.get("desc", ""))


@lru_cache(maxsize=64)
def _ranks(text: str) -> tuple[int, ...]:
    return tuple(ranks_in(text))


def _add_entry(dump: Dump, entry: Mapping[str, Any]) -> None:
    named = entry.get("process_group") or (entry.get("pg_id", 0), "")
    name, description = (named, "") if isinstance(named, str) else named
    group = dump.groups[_text(name) or _text(entry.get("pg_id", 0))]
    backend, _, title = _text(entry["profiling_name"]).rpartition(":")
    group.description, group.backend = _text(description), backend
    op, peer = op_named(title), NO_PEER
    seq = _integer(entry.get("collective_seq_id", entry.get("seq_id")))
    if pair := _PAIR.search(title):
        group.index, peer = int(pair[1]), int(pair[2])
    dtypes = entry.get("input_dtypes") or entry.get("output_dtypes") or [""]
    call = Call(
        seq=0 if op.is_point_to_point else max(seq, 0),
        op=op,
        count_in=_elements(entry.get("input_sizes")),
        count_out=_elements(entry.get("output_sizes")),
        dtype=dtype_named(_text(dtypes[0])),
        peer=peer if op.is_point_to_point else NO_PEER,
        issued_ns=max(_integer(entry.get("time_created_ns")), 0),
        done_ns=max(_integer(entry.get("time_discovered_completed_ns")), 0),
        flags=Flag.WATCHED.value,
    )
    # gloo's entries stay "scheduled" for ever.
    done = entry.get("state") == "completed" or (backend == "gloo" and bool(entry.get("retired")))
    frames = entry.get("frames") or []
    stack = tuple(
        _frame(f["filename"], f["line"], f["name"]) for f in reversed(frames[:_MOST_FRAMES])
    )
    block = _integer(entry.get("p2p_seq_id", seq))
    group.entries.append(Entry(call, stack, done, block))


@lru_cache(maxsize=4096)
def _frame(file: Any, line: Any, function: Any) -> Frame:
    return Frame(_text(file), _integer(line), _text(function))


def _elements(shapes: Sequence[Sequence[int]] | None) -> int:
    if shapes is None:
        return UNKNOWN_COUNT
    return max(_integer(sum(math.prod(map(_integer, shape[:64])) for shape in shapes)), -1)


def _settle(group: DumpedGroup) -> None:
    """Only the entry that closes a coalesced block has a state, and the block is one position."""
    settled: list[Entry] = []
    for entry in group.entries:
        last = settled[-1] if settled else None
        if last and entry.call.op == Op.COALESCED and last.call.op.is_point_to_point:
            for earlier in reversed(settled):
                if not earlier.call.op.is_point_to_point or earlier.block != last.block:
                    break
                earlier.done = entry.done
        elif last and entry.call.seq and entry.call.seq == last.call.seq:
            last.call = replace(last.call, op=Op.COALESCED)
            last.done = entry.done
        else:
            settled.append(entry)
    group.entries = settled
    if group.backend != "gloo":  # a stream runs in order
        finished = max((entry.call.seq for entry in group.collectives if entry.done), default=0)
        for entry in group.collectives:
            entry.done |= entry.call.seq <= finished
