"""From the Flight Recorder dumps of one job to its processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pytracer.ingest.drafts import Draft, printed_group
from pytracer.ingest.dump_entries import Dump, DumpedGroup
from pytracer.ingest.dump_ranks import ranks_of
from pytracer.ranges import MAX_RANKS, fold
from pytracer.trace.process import Process
from pytracer.trace.vocabulary import Op

_DEFAULT = "0"
_NEEDS_EVERY_RANK = (Op.ALL_REDUCE, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.ALL_TO_ALL, Op.BARRIER)
_MOST_NAMED = 8


def processes_from(dumps: list[Dump], problems: list[str]) -> list[Process]:
    if not dumps:
        return []
    world_size = _world_size(dumps)
    ranks = ranks_of(dumps, world_size)
    if ranks is None:
        order = ", ".join(f"{n} is {dump.source}" for n, dump in enumerate(dumps[:_MOST_NAMED]))
        problems.append(
            f"the dumps' names do not give their ranks, so they are numbered in order: {order}"
        )
    numbered = zip(range(len(dumps)) if ranks is None else ranks, dumps, strict=True)
    by_rank = dict(sorted(numbered, key=lambda pair: (pair[0], _richness(pair[1]))))
    world_size = world_size if world_size > max(by_rank) else 0
    for dump in by_rank.values():
        if not dump.wrapped or dump.default_position is not None:
            dump.groups.setdefault(_DEFAULT, DumpedGroup("default_pg"))
    _reopen_timed_out(by_rank.values())
    reused = _reused_names(dumps)
    guess = {"guessed": True} if ranks is None else {}
    return [
        _draft(rank, dump, reused).finish(world_size, **guess) for rank, dump in by_rank.items()
    ]


def _richness(dump: Dump) -> tuple[int, bool]:
    entries = [entry for group in dump.groups.values() for entry in group.entries]
    return max((e.call.issued_ns for e in entries), default=0), any(e.stack for e in entries)


def _world_size(dumps: list[Dump]) -> int:
    defaults = [dump.groups[_DEFAULT] for dump in dumps if _DEFAULT in dump.groups]
    if listed := max((len(group.ranks) for group in defaults), default=0):
        return listed
    gathers = (e.call for group in defaults for e in group.entries if e.call.op == Op.ALL_GATHER)
    multiples = {call.count_out / call.count_in for call in gathers if call.count_in > 0}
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
            if group.collectives or not dump.wrapped:
                members[name].append(group)
    for groups in members.values():
        lasts = [group.collectives[-1] for group in groups if group.collectives]
        seqs = [last.call.seq for last in lasts] + [0] * (len(groups) - len(lasts))
        # A wider spread means that the dumps were taken at different times.
        if max(seqs) == min(seqs) + 1 and any(group.backend == "gloo" for group in groups):
            for last in lasts:
                last.done &= last.call.seq < max(seqs) or last.call.op not in _NEEDS_EVERY_RANK


def _reused_names(dumps: list[Dump]) -> set[str]:
    """The parts of a split group can share a name."""
    first: dict[str, tuple[int, ...]] = {}
    listed = ((name, g.ranks) for dump in dumps for name, g in dump.groups.items() if g.ranks)
    return {name for name, ranks in listed if first.setdefault(name, ranks) != ranks}


def _draft(rank: int, dump: Dump, reused: set[str]) -> Draft:
    draft = Draft(dump.source, "dump", rank)
    calls = []
    for name, group in dump.groups.items():
        position = dump.default_position if name == _DEFAULT else None
        if dump.wrapped and position is None and not group.entries:
            continue  # its calls were overwritten, so where it stands is unknown
        details = printed_group(name, group.description)
        if name in reused:
            details["key"] += f" of {fold(group.ranks)}"
        if group.ranks:
            details |= {"ranks": fold(group.ranks), "size": len(group.ranks)}
        index = group.ranks.index(rank) if rank in group.ranks else group.index
        index = rank if name == _DEFAULT else index
        id_ = draft.group(**details, backend=group.backend, index=index)
        if position and not group.entries:
            draft.event("position", group=id_, issued=position, finished=position)
        calls += [(entry, id_) for entry in group.entries]
    for entry, id_ in sorted(calls, key=lambda pair: pair[0].call.issued_ns):
        done_ns = (entry.call.done_ns or entry.call.issued_ns or 1) if entry.done else 0
        draft.call(replace(entry.call, group=id_, site=draft.site(entry.stack), done_ns=done_ns))
    return draft
