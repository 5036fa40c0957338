"""From the Flight Recorder dumps of one job to its processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np

from pytracer.common.message import _
from pytracer.common.ranges import MAX_RANKS, fold
from pytracer.ingest.drafts import Draft, printed_group
from pytracer.ingest.dump_entries import ENTRY, Dump, DumpedGroup, fields_of
from pytracer.ingest.dump_ranks import ranks_of
from pytracer.trace.calls import Calls, Column
from pytracer.trace.process import Event, Process
from pytracer.trace.schema import ROW
from pytracer.trace.vocabulary import Flag, Op

_DEFAULT = "0"
_NEEDS_EVERY_RANK = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.BARRIER)
_MOST_NAMED = 8


def processes_from(dumps: list[Dump], problems: list[str]) -> list[Process]:
    if not dumps:
        return []
    world_size = _world_size(dumps)
    ranks = ranks_of(dumps, world_size)
    if ranks is None:
        order = ", ".join(f"{n} = {dump.source}" for n, dump in enumerate(dumps[:_MOST_NAMED]))
        problems.append(
            _(
                "the dumps' names do not give their ranks, so they are numbered in order: {order}",
                order=order,
            )
        )
    numbered = zip(range(len(dumps)) if ranks is None else ranks, dumps, strict=True)
    by_rank = dict(sorted(numbered, key=lambda pair: (pair[0], _richness(pair[1]))))
    world_size = world_size if world_size > max(by_rank) else 0
    for dump in by_rank.values():
        if not dump.wrapped or dump.default_position is not None:
            dump.groups.setdefault(_DEFAULT, DumpedGroup("default_pg"))
    _reopen_timed_out(by_rank.values())
    reused, sites = _reused_names(dumps), _Sites()
    guess = {"guessed": True} if ranks is None else {}
    return [
        _draft(rank, dump, reused, sites).finish(world_size, **guess)
        for rank, dump in by_rank.items()
    ]


def _richness(dump: Dump) -> tuple[int, bool]:
    times = (int(group.entries["issued_ns"].max(initial=0)) for group in dump.groups.values())
    return max(times, default=0), any(dump.stacks)


def _world_size(dumps: list[Dump]) -> int:
    defaults = [dump.groups[_DEFAULT] for dump in dumps if _DEFAULT in dump.groups]
    if listed := max((len(group.ranks) for group in defaults), default=0):
        return listed
    multiples: set[float] = set()
    for entries in (group.entries for group in defaults):
        gathers = entries[(entries["op"] == Op.ALL_GATHER) & (entries["count_in"] > 0)]
        multiples.update((gathers["count_out"] / gathers["count_in"]).tolist())
    if len(multiples) == 1 and 1 < min(multiples) < MAX_RANKS and min(multiples).is_integer():
        return int(min(multiples))
    unnamed = max((dump.unnamed_ranks for dump in dumps), key=len)
    return len(unnamed) if unnamed == tuple(range(max(len(unnamed), len(dumps)))) else 0


def _reopen_timed_out(dumps: Iterable[Dump]) -> None:
    """gloo retires a call that timed out just like one that finished.

    But a rank's last call cannot have finished if it needs a member that has not issued it.
    """
    members: dict[str, list[DumpedGroup]] = defaultdict(list)
    for dump in dumps:
        for name, group in dump.groups.items():
            if len(group.collectives) or not dump.wrapped:
                members[name].append(group)
    for groups in members.values():
        if not any(group.backend == "gloo" for group in groups):
            continue
        lasts = [group.entries[row] for group in groups for row in group.collectives[-1:]]
        seqs = [int(last["seq"]) for last in lasts] + [0] * (len(groups) - len(lasts))
        furthest = max(seqs)
        # A wider spread means that the dumps were taken at different times.
        for last in lasts if furthest == min(seqs) + 1 else ():
            last["done"] &= last["seq"] < furthest or last["op"] not in _NEEDS_EVERY_RANK


def _reused_names(dumps: list[Dump]) -> set[str]:
    """The parts of a split group can share a name."""
    first: dict[str, tuple[int, ...]] = {}
    listed = ((name, g.ranks) for dump in dumps for name, g in dump.groups.items() if g.ranks)
    return {name for name, ranks in listed if first.setdefault(name, ranks) != ranks}


class _Sites:
    """Numbers stacks across the job, so that ranks share their `site` events."""

    def __init__(self) -> None:
        self._events: dict[bytes, Event] = {}
        self._frames: dict[tuple[str, int, str], int] = {}

    def event(self, stack: bytes) -> Event:
        if stack not in self._events:
            fields = fields_of(stack)
            frames = list(zip(fields[::3], map(int, fields[1::3]), fields[2::3], strict=True))
            ids = [self._frames.setdefault(frame, len(self._frames) + 1) for frame in frames]
            rows = [[id_, *frame] for id_, frame in zip(ids, frames, strict=True)]
            data = {"id": len(self._events) + 1, "frames": ids, "new_frames": rows}
            self._events[stack] = Event("site", 0, data)
        return self._events[stack]


_folded = lru_cache(maxsize=64)(fold)


def _draft(rank: int, dump: Dump, reused: set[str], sites: _Sites) -> Draft:
    draft = Draft(dump.source, "dump", rank)
    entries = {}
    for name, group in dump.groups.items():
        position = dump.default_position if name == _DEFAULT else None
        if dump.wrapped and position is None and not len(group.entries):
            continue  # its calls were overwritten, so where it stands is unknown
        details = printed_group(name, group.description)
        if name in reused:
            details["key"] += f" of {_folded(group.ranks)}"
        if group.ranks:
            details |= {"ranks": _folded(group.ranks), "size": len(group.ranks)}
        index = group.ranks.index(rank) if rank in group.ranks else group.index
        index = rank if name == _DEFAULT else index
        id_ = draft.group(**details, backend=group.backend, index=index)
        if position and not len(group.entries):
            draft.event("position", group=id_, issued=position, finished=position)
        entries[id_] = group.entries
    events = {stack: sites.event(stack) for stack in dump.stacks if stack}
    ids = np.array([events[stack].data["id"] if stack else 0 for stack in dump.stacks], np.int32)
    draft.adopt(events.values(), partial(_calls, entries, ids))
    return draft


def _calls(by_group: dict[int, Column], sites: Column) -> Calls:
    entries = np.concatenate([np.zeros(0, ENTRY), *by_group.values()])
    order = np.argsort(entries["issued_ns"], kind="stable")
    entries = entries.take(order)
    columns = {name: np.zeros(len(entries), ROW[name]) for name in ROW.names or ()}
    for name in columns.keys() & set(ENTRY.names or ()):
        columns[name][:] = entries[name]
    ended = np.where(entries["done_ns"], entries["done_ns"], np.maximum(entries["issued_ns"], 1))
    columns["done_ns"] = ended * entries["done"]
    columns["call"] += np.arange(1, len(entries) + 1)
    columns["group"][:] = np.repeat(list(by_group), list(map(len, by_group.values())))[order]
    columns["site"][:] = sites[entries["stack"]]
    columns["flags"][:] = Flag.WATCHED.value
    return Calls(columns)
