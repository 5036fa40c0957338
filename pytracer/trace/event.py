"""Everything but a call. All sources pass through here, so here their secrets are removed."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from pytracer.common.redaction import redact_text
from pytracer.trace.events import Fact

_Fact = TypeVar("_Fact", bound=Fact)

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
_WITHOUT_PROSE = (
    "past",
    "blocks",
    "alive",
    "site",
    "rank",
    "group",
    "history",
    "hook",
    "shutdown",
    "function",
)
_SHORT_TEXT_CHARS = 300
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
        if name == "function" and isinstance(data, str):  # every rank has the same
            self._data = sys.intern(data)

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
        if isinstance(self._data, str) and len(self._data) <= _SHORT_TEXT_CHARS:
            return _short_fact(kind.NAME, self._data, kind)
        data = dict(self._parsed())
        if type(ranks := data.get("ranks")) is str:  # every member lists them; one copy is kept
            data["ranks"], self._data = sys.intern(ranks), data
        return _converted(data, kind)

    def _parsed(self) -> Mapping[str, Any]:
        if not isinstance(self._data, str):
            return self._data
        try:
            parsed = json.loads(self._data)
            return self._without_secrets(parsed) if isinstance(parsed, dict) else {}
        except (ValueError, RecursionError):
            return {}

    def _without_secrets(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        return data if self.name in _WITHOUT_PROSE else _with_prose_redacted(data)


@lru_cache(maxsize=1 << 14)  # ranks say much the same
def _short_fact(name: str, text: str, kind: type[Fact]) -> Fact:
    if name in _WITHOUT_PROSE:
        with contextlib.suppress(ValueError):  # several times as quick, but it refuses a null
            return msgspec.json.decode(text, type=kind)
    return _converted(Event(name, 0, text).data, kind)


def _converted(data: Mapping[str, Any], kind: type[Fact]) -> Fact:
    known = {key: value for key, value in data.items() if value is not None and key != "time_ns"}
    return msgspec.convert(known, kind)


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
    return redacted


def _redacted(value: Any) -> Any:
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    if isinstance(value, dict):
        return {name: _redacted(item) for name, item in value.items()}
    return _redact_text(value) if isinstance(value, str) else value
