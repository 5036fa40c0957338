"""Everything but a call. All sources pass through here, so here their secrets are removed."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytracer.common.redaction import redact_text
from pytracer.trace.events import Fact, GroupJoined

_Fact = TypeVar("_Fact", bound=Fact)
_Struct = TypeVar("_Struct", bound=Struct)

# The keys that hold what a job or its owner wrote.
_PROSE = (
    "text",
    "detail",
    "quote",
    "command",
    "environment",
    "problem",
    "why",
    "title",
    "endpoint",
)
_AROUND_PROSE = ("fields", "lock")  # the keys whose values have keys of that kind
_WITHOUT_PROSE = (
    "past",
    "blocks",
    "alive",
    "site",
    "rank",
    "group",
    "new_groups",
    "history",
    "hook",
    "shutdown",
    "function",
)
SHORT_TEXT_CHARS = 300
_OTHER_TIMES = {"alive": "polled_ns", "snapshot": "round"}
_redact_text = lru_cache(maxsize=4096)(redact_text)  # ranks say much the same


class Event:
    """docs/trace-format.md lists the names and their data."""

    __slots__ = ("_data", "_fact", "name", "time_ns")

    def __init__(self, name: str, time_ns: int, data: Mapping[str, Any] | str):
        self.name = name
        self.time_ns = time_ns
        self._fact: Any = None
        # JSON text stays unparsed: most events of a large job are never read.
        self._data = data if isinstance(data, str) else self._without_secrets(data)

    @property
    def data(self) -> Mapping[str, Any]:
        self._data = self._parsed()
        return self._data

    def decoded(self, kind: type[_Fact]) -> _Fact:
        """Raises ValueError if a value has the wrong type. Null counts as absent."""
        if self._fact is None:
            self._fact = replace(self._undated(kind), time_ns=self.time_ns)
        fact: _Fact = self._fact
        return fact

    @property
    def json(self) -> str:
        if isinstance(self._data, str) and self.name in _WITHOUT_PROSE:
            return self._data
        return json.dumps(self.data)

    def later(self, by_ns: int) -> Event:
        key = _OTHER_TIMES.get(self.name)
        if key and type(time_ns := self.data.get(key)) is int:
            return Event(self.name, self.time_ns + by_ns, {**self.data, key: time_ns + by_ns})
        return Event(self.name, self.time_ns + by_ns, self._data)

    def __repr__(self) -> str:
        return f"Event({self.name!r}, {self.time_ns}, {self.json})"

    def _undated(self, kind: type[_Fact]) -> Fact:
        if not isinstance(self._data, str):
            return _converted(self._data, kind)
        if len(self._data) <= SHORT_TEXT_CHARS:
            return undated(kind.NAME, self._data, kind)
        if kind is not GroupJoined:
            return undated.__wrapped__(kind.NAME, self._data, kind)
        self._data = data = dict(self._parsed())
        if type(ranks := data.get("ranks")) is str:
            data["ranks"] = _one_copy(ranks)
        return _converted(data, kind)

    def _parsed(self) -> Mapping[str, Any]:
        if not isinstance(self._data, str):
            return self._data
        try:
            parsed = loaded(self._data)
            return self._without_secrets(parsed) if isinstance(parsed, dict) else {}
        except (ValueError, RecursionError):
            return {}

    def _without_secrets(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        return data if self.name in _WITHOUT_PROSE else _with_prose_redacted(data)


@lru_cache(maxsize=1 << 14)  # ranks say much the same
def undated(name: str, text: str, kind: type[Fact]) -> Fact:
    try:
        fact = msgspec.json.decode(text, type=kind)
    except (ValueError, RecursionError):  # it is the quick way, but refuses a null or a surrogate
        return _converted(Event(name, 0, text).data, kind)
    return fact if name in _WITHOUT_PROSE else _struct_redacted(fact)


def loaded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:  # a path that is not UTF-8 leaves a lone surrogate
        return json.loads(text)


def _one_copy(ranks: str) -> str:
    """Every member lists a group's ranks. `sys.intern` would hash each long list."""
    known = _lists_like(ranks[:SHORT_TEXT_CHARS])
    if known[0] != ranks:
        known[0] = ranks
    return known[0]


@lru_cache(maxsize=4096)
def _lists_like(start: str) -> list[str]:
    return [""]


def _converted(data: Mapping[str, Any], kind: type[Fact]) -> Fact:
    known = {key: value for key, value in data.items() if value is not None and key != "time_ns"}
    return msgspec.convert(known, kind)


def _struct_redacted(struct: _Struct) -> _Struct:
    fields = {name: getattr(struct, name) for name in _fields_to_redact(type(struct))}
    if filled := {name: value for name, value in fields.items() if value}:
        return replace(struct, **_with_prose_redacted(filled))
    return struct


@cache
def _fields_to_redact(kind: type[Struct]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name in (*_PROSE, *_AROUND_PROSE)]


def _with_prose_redacted(data: Mapping[str, Any]) -> dict[str, Any]:
    redacted = dict(data)
    for key, value in data.items():
        if key == "quote" and isinstance(value, str):
            place, colon, line = value.partition(": ")  # `token.log:12` is no assignment
            redacted[key] = place + colon + _redact_text(line)
        elif key in _PROSE:
            redacted[key] = _redacted(value)
        elif isinstance(value, dict):
            redacted[key] = _with_prose_redacted(value)
        elif isinstance(value, Struct):
            redacted[key] = _struct_redacted(value)
    return redacted


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        return _redact_text(value)
    if isinstance(value, list | tuple):
        return type(value)(map(_redacted, value))
    if isinstance(value, dict):
        return dict(zip(value, map(_redacted, value.values()), strict=True))
    return value
