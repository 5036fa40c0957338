"""Which rank wrote which Flight Recorder dump. A dump does not say."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pytracer.common.ranges import MAX_RANKS
from pytracer.ingest.dump_entries import Dump

_LABELLED = re.compile(r"(?<!local[_-])(?<!node[_-])rank\D?(\d{1,7})(?!\d)", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,20}")
_UNLIKE_A_PID = 1024


def ranks_of(dumps: Sequence[Dump], world_size: int) -> list[int] | None:
    """By the numbers in their paths, else by the groups that they are in. None if neither tells."""
    paths = [dump.source for dump in dumps]
    numbers = [[int(number) for number in reversed(_NUMBER.findall(path))] for path in paths]
    columns = [
        [int(found[-1]) for path in paths if (found := _LABELLED.findall(path))],
        *map(list, zip(*numbers, strict=False)),
        [rank for dump in dumps if (rank := _by_membership(dump)) is not None],
    ]
    if len(dumps) == 1:  # nothing varies, so only the file's own name can be trusted
        columns[1:-1] = [[int(n) for n in _NUMBER.findall(paths[0].rpartition("/")[2])[-1:]]]
    usable = [column for column in columns if _fits(column, dumps, world_size)]
    best = max(usable, key=lambda column: len(set(column)), default=None)
    # A rank may have dumped twice, or in both formats.
    return best if best and 2 * len(set(best)) >= len(dumps) and _varies(best) else None


def _varies(column: list[int]) -> bool:
    return len(column) == 1 or len(set(column)) > 1


def _fits(column: list[int], dumps: Sequence[Dump], world_size: int) -> bool:
    if len(column) != len(dumps) or max(column) >= (world_size or MAX_RANKS):
        return False
    members = (
        rank in group.ranks
        for rank, dump in zip(column, dumps, strict=True)
        for group in dump.groups.values()
        if group.ranks and len(group.ranks) != world_size
    )
    return all(members) and (bool(world_size) or min(column) < _UNLIKE_A_PID)


def _by_membership(dump: Dump) -> int | None:
    groups = [group for group in dump.groups.values() if group.ranks]
    for group in groups:
        if group.index is not None and group.index < len(group.ranks):
            return group.ranks[group.index]
    common = set.intersection(*(set(group.ranks) for group in groups)) if groups else set()
    return common.pop() if len(common) == 1 else None
