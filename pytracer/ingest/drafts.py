"""Processes under construction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pytracer.trace.calls import Call, Calls
from pytracer.trace.process import Event, Frame, Header, Origin, Process

# Logs and dumps count a group's collectives alike, so they share keys. Traces count their own way.
DEFAULT_GROUP = {"key": "printed:0", "name": "0", "description": "default_pg"}


def printed_group(name: str, description: str = "") -> dict[str, Any]:
    if description == "default_pg" or name == "0":
        return dict(DEFAULT_GROUP)
    description = "" if description == "undefined" else description
    return {"key": f"printed:{name}", "name": name, "description": description}


class Draft:
    def __init__(self, source: str, origin: Origin, rank: int | None):
        self.source, self.rank = source, rank
        self.header = Header(origin)
        self._events: list[Event] = []
        self._calls: list[Call] = []
        self._columns: Callable[[], Calls] | None = None
        self._groups: dict[str, dict[str, Any]] = {}
        self._frames: dict[Frame, int] = {}
        self._sites: dict[tuple[Frame, ...], int] = {}

    def event(self, name: str, /, **data: Any) -> None:
        self._events.append(Event(name, 0, data))

    def group(self, key: str, **details: Any) -> int:
        """The group's id. What is known of it accumulates."""
        known = self._groups.setdefault(key, {"id": len(self._groups), "key": key})
        known |= {name: value for name, value in details.items() if value is not None}
        return int(known["id"])

    def call(self, call: Call, quote: str = "", error: str = "") -> None:
        id_ = len(self._calls) + 1
        self._calls.append(call)
        for name, text in (("quote", quote), ("error", error)):
            if text:
                self.event(name, call=id_, text=text)

    def site(self, stack: Sequence[Frame]) -> int:
        """`stack` is outermost first."""
        key = tuple(stack)
        if key and key not in self._sites:
            new = [frame for frame in dict.fromkeys(key) if frame not in self._frames]
            self._frames |= {frame: id_ for id_, frame in enumerate(new, len(self._frames) + 1)}
            self._sites[key] = len(self._sites) + 1
            rows = [[self._frames[f], f.file, f.line, f.function] for f in new]
            ids = [self._frames[frame] for frame in key]
            self.event("site", id=self._sites[key], frames=ids, new_frames=rows)
        return self._sites.get(key, 0)

    def locate(self, host: str, pid: int) -> None:
        header = self.header
        self.header = replace(header, host=header.host or host, pid=header.pid or pid)

    def adopt(self, events: Iterable[Event], calls: Callable[[], Calls]) -> None:
        """In place of `call` and `site`, for a source that has columns."""
        self._events += events
        self._columns = calls

    def finish(self, world_size: int = 0, **of_rank: Any) -> Process:
        if self.rank is not None:
            self.event("rank", rank=self.rank, world_size=world_size, **of_rank)
        for group in self._groups.values():
            if group.get("description") == "default_pg" and world_size and "ranks" not in group:
                group |= {"size": world_size, "ranks": f"0-{world_size - 1}"}
            self.event("group", **group)
        return Process(
            self.source, self.header, self._events, self._columns or Calls.of(self._calls)
        )
