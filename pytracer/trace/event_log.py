"""A process's events, by name. Those from a file stay text until their name is asked for."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

from pytracer.common.cached import cached_property
from pytracer.trace.event import Event
from pytracer.trace.events import Fact

_Fact = TypeVar("_Fact", bound=Fact)
# By name: their texts, each one's time and place in the file, and the latest time.
StoredEvents = dict[str, tuple[tuple[str, ...], bytes, int]]
_FEW_EVENTS = 4  # so many are kept once one is asked for
_TIME_AND_PLACE = struct.Struct("qq")


class EventLog:
    def __init__(self, recorded: Iterable[Event] | StoredEvents):
        self._by_name: dict[str, list[Event]] = {}
        self._stored: StoredEvents = {}
        if isinstance(recorded, dict):
            self._stored = recorded
            return
        self.events = tuple(recorded)
        for event in self.events:
            self._by_name.setdefault(event.name, []).append(event)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        """In the order in which they were recorded."""
        placed: dict[int, Event] = {}
        for name, (_texts, numbers, _latest_ns) in list(self._stored.items()):
            places = (place for _time_ns, place in _TIME_AND_PLACE.iter_unpack(numbers))
            placed.update(zip(places, self.named(name), strict=True))
        return tuple(placed[place] for place in sorted(placed))

    @property
    def last_event_ns(self) -> int:
        if self._stored:
            return max([latest_ns for _texts, _numbers, latest_ns in self._stored.values()])
        return max((event.time_ns for event in self.events), default=0)

    def named(self, name: str) -> Sequence[Event]:
        if name not in self._by_name and name in self._stored:
            texts, numbers, latest_ns = self._stored[name]
            pairs = zip(_TIME_AND_PLACE.iter_unpack(numbers), texts, strict=True)
            self._by_name[name] = [Event(name, time_ns, text) for (time_ns, _), text in pairs]
            self._stored[name] = (), numbers, latest_ns  # an event may let go of a long text
        return self._by_name.get(name, ())

    def texts(self, name: str) -> tuple[str, ...]:
        """As JSON. Only for events without prose, since these may not have been redacted."""
        if name in self._stored and name not in self._by_name:
            return self._stored[name][0]
        return tuple(event.json for event in self.named(name))

    def counts(self) -> dict[str, int]:
        return {name: self._count(name) for name in self._stored or self._by_name}

    def last(self, name: str) -> Event | None:
        return self._event(name, -1) if self._count(name) else None

    def all(self, kind: type[_Fact]) -> list[_Fact]:
        if kind.NAME not in self._stored and kind.NAME not in self._by_name:
            return []
        return [event.decoded(kind) for event in self.named(kind.NAME)]

    def latest(self, kind: type[_Fact]) -> _Fact | None:
        if kind.NAME not in self._stored and kind.NAME not in self._by_name:
            return None
        return self._event(kind.NAME, -1).decoded(kind)

    # Every rank records a phase for every group of the job, so `all` would take quadratic time.

    def forwards(self, kind: type[_Fact]) -> Iterator[_Fact]:
        return self._facts(kind, range(self._count(kind.NAME)))

    def backwards(self, kind: type[_Fact]) -> Iterator[_Fact]:
        return self._facts(kind, range(self._count(kind.NAME))[::-1])

    def mentioning(self, kind: type[_Fact], word: str) -> Iterable[_Fact]:
        """At least those whose JSON has this word in it."""
        if kind.NAME in self._by_name or kind.NAME not in self._stored:
            return self.all(kind)
        return self._facts(kind, _mentions(self._stored[kind.NAME][0], word))

    def _facts(self, kind: type[_Fact], indices: Iterable[int]) -> Iterator[_Fact]:
        return (self._event(kind.NAME, index).decoded(kind) for index in indices)

    def _count(self, name: str) -> int:
        if name in self._by_name:
            return len(self._by_name[name])
        return len(self._stored[name][0]) if name in self._stored else 0

    def _event(self, name: str, index: int) -> Event:
        if name in self._by_name or len(self._stored[name][0]) <= _FEW_EVENTS:
            return self.named(name)[index]
        texts, numbers, _latest_ns = self._stored[name]
        time_ns, _place = _TIME_AND_PLACE.unpack_from(numbers, index * _TIME_AND_PLACE.size)
        return Event(name, time_ns, texts[index])


def joined(earlier: StoredEvents, later: StoredEvents) -> StoredEvents:
    both = earlier | later
    for name in earlier.keys() & later.keys():
        (texts, numbers, latest_ns), more = earlier[name], later[name]
        both[name] = texts + more[0], numbers + more[1], max(latest_ns, more[2])
    return both


@lru_cache(maxsize=64)  # most ranks have the same
def _mentions(texts: tuple[str, ...], word: str) -> list[int]:
    return [index for index, text in enumerate(texts) if word in text]
