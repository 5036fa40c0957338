"""Folds a loop of new_group calls into one event.

Every rank calls new_group for every group of the job, and a job can have several groups a rank. In
full, those calls would make a job's traces grow with the square of its size.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from pytracer.common.ranges import first_and_shape
from pytracer.trace.events import NewGroups, Phase
from pytracer.trace.process import Event

_QUICK_NS = 100_000_000
_SHORTEST_SERIES = 4


class _Call(NamedTuple):
    place: int  # among the events
    began: Phase
    first_rank: int


def with_new_groups_folded(events: Sequence[Event]) -> list[Event]:
    kept = dict(enumerate(events))
    alike: dict[tuple[int, int, str], list[_Call]] = defaultdict(list)
    for world, place, began in _quick_calls(events):
        first_rank, shape = first_and_shape(began.ranks)
        alike[world, began.site, shape].append(_Call(place, began, first_rank))
    for series in (own for calls in alike.values() for own in _evenly_spaced(calls)):
        if len(series) >= _SHORTEST_SERIES:
            for call in series:
                del kept[call.place], kept[call.place + 1]
            kept[series[0].place] = _as_one_event(series)
    return [kept[place] for place in sorted(kept)]


def _quick_calls(events: Sequence[Event]) -> Iterator[tuple[int, int, Phase]]:
    """A member has a `group` between the two phases. The last call shows where the rank is."""
    phases = list(_phases(events))[:-2]
    world = 0
    for (place, began), (next_place, ended) in pairwise(phases):
        world += began.name == "init_process_group"
        is_call = (began.name, began.state, ended.state) == ("new_group", "began", "ended")
        is_quick = next_place == place + 1 and ended.time_ns - began.time_ns < _QUICK_NS
        if is_call and is_quick and not began.local:
            yield world, place, began


def _phases(events: Sequence[Event]) -> Iterator[tuple[int, Phase]]:
    for place, event in enumerate(events):
        if event.name == Phase.NAME:
            with contextlib.suppress(ValueError):  # a damaged line of the journal
                yield place, event.decoded(Phase)


def _evenly_spaced(calls: list[_Call]) -> Iterator[list[_Call]]:
    series: list[_Call] = []
    for call in calls:
        if len(series) > 1 and _step(series[-1], call) != _step(series[0], series[1]):
            yield series
            series = []
        series.append(call)
    yield series


def _step(earlier: _Call, later: _Call) -> tuple[int, int]:
    return later.began.ordinal - earlier.began.ordinal, later.first_rank - earlier.first_rank


def _as_one_event(series: list[_Call]) -> Event:
    first, (every, shift) = series[0].began, _step(series[0], series[1])
    data = {"ordinal": first.ordinal, "ranks": first.ranks, "site": first.site}
    steps = {"count": len(series), "every": every, "shift": shift}
    return Event(NewGroups.NAME, first.time_ns, data | steps)
