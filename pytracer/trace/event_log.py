"""A process's events, by name. Those from a file stay text until their name is asked for."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from pytracer.common.cached import cached_property
from pytracer.trace.event import SHORT_TEXT_CHARS, Event, undated
from pytracer.trace.events import Fact

_Fact = TypeVar("_Fact", bound=Fact)
# By name: their texts, each one's time and place in the file, and the latest time.
StoredEvents = dict[str, tuple[tuple[str, ...], bytes, int]]
_FEW_EVENTS = 4  # so many are kept once one is asked for
_TIME_AND_PLACE = struct.Struct("qq")


class EventLog:
    def __init__(self, recorded: Iterable[Event] | StoredEvents):
        self._by_name: dict[str, list[Event]] = {}
        self._facts: dict[str, list[Any]] = {}
        self._stored: StoredEvents = recorded if isinstance(recorded, dict) else {}
        self._names: Container[str] = self._stored or self._by_name
        if isinstance(recorded, dict):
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
        if kind.NAME not in self._names:
            return []
        return [*(self._facts.get(kind.NAME) or self._decode(kind))]

    def latest(self, kind: type[_Fact]) -> _Fact | None:
        if kind.NAME not in self._names:
            return None
        facts: list[_Fact] | None = self._facts.get(kind.NAME)
        if facts is None and self._count(kind.NAME) > 1:
            return self._event(kind.NAME, -1).decoded(kind)
        return (facts or self._decode(kind))[-1]

    def _decode(self, kind: type[_Fact]) -> list[_Fact]:
        name = kind.NAME
        facts: list[Any] = []
        if name in self._by_name or max(map(len, self._stored[name][0])) > SHORT_TEXT_CHARS:
            facts = [event.decoded(kind) for event in self.named(name)]
        else:  # the same, without an Event for each
            texts, numbers, _latest_ns = self._stored[name]
            for (time_ns, _), text in zip(_TIME_AND_PLACE.iter_unpack(numbers), texts, strict=True):
                facts.append(replace(undated(name, text, kind), time_ns=time_ns))
        self._facts[name] = facts
        return facts

    # Every rank records a phase for every group of the job, so `all` would take quadratic time.

    def forwards(self, kind: type[_Fact]) -> Iterator[_Fact]:
        return self._at(kind, range(self._count(kind.NAME)))

    def backwards(self, kind: type[_Fact]) -> Iterator[_Fact]:
        return self._at(kind, range(self._count(kind.NAME))[::-1])

    def mentioning(self, kind: type[_Fact], word: str) -> Iterable[_Fact]:
        """At least those whose JSON has this word in it."""
        if kind.NAME in self._by_name or kind.NAME not in self._stored:
            return self.all(kind)
        return self._at(kind, _mentions(self._stored[kind.NAME][0], word))

    def _at(self, kind: type[_Fact], indices: Iterable[int]) -> Iterator[_Fact]:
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
