"""Names the members of NCCL and HCCL communicators. Each process knows only its own place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from pytracer.common.ranges import MAX_RANKS
from pytracer.trace.events import CommInit
from pytracer.trace.process import Group, Process


def name_members(ranks: Mapping[int, Process], world_size: int) -> None:
    """Fills in `Group.ranks` wherever the processes together show it."""
    unnamed = [
        (rank, process, id_, group)
        for rank, process in ranks.items()
        if process.sees.life
        for id_, group in process.groups.items()
        if group.layer != "torch" and not group.ranks
    ]
    places: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, _, _, group in unnamed:
        if group.index is not None:
            places[group.key][group.index] = rank
    named: dict[str, tuple[int, ...]] = {}
    for _, process, id_, group in unnamed:  # parents come before their children
        if group.key not in named:
            seen = _from_places(group, places[group.key], world_size)
            named[group.key] = seen or _from_parent(process, id_)
        process.groups[id_] = replace(group, ranks=named[group.key])


def _from_places(group: Group, places: dict[int, int], world_size: int) -> tuple[int, ...]:
    if not 0 < group.size <= MAX_RANKS or (len(places) < group.size != world_size):
        return ()
    empty = [index for index in range(group.size) if index not in places]
    others = sorted(set(range(world_size)) - set(places.values())) if empty else []
    in_order = all(index == rank for index, rank in places.items())
    if len(others) != len(empty) or (len(empty) > 1 and not in_order):
        return ()
    everyone = {**places, **dict(zip(empty, others, strict=True))}
    return tuple(everyone[index] for index in range(group.size))


def _from_parent(process: Process, id_: int) -> tuple[int, ...]:
    made = next((made for made in process.all(CommInit) if made.group == id_), None)
    if made is None or made.parent is None:
        return ()
    try:
        return tuple(process.groups[made.parent].ranks[place] for place in made.members)
    except LookupError:
        return ()
