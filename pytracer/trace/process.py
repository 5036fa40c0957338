"""One process of a job: who it was, what it called and what else happened to it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from pytracer.ranges import unfold
from pytracer.trace.calls import Calls
from pytracer.trace.event import Event as Event

Origin = Literal["trace", "snapshot", "dump", "log"]
# What reading an event raises if its file is damaged, or comes from a stranger.
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_OUR_WRAPPERS = "/pytracer/capture/"


@dataclass(frozen=True, slots=True)
class Header:
    """What is known of a process from the start. Empty and zero mean "unknown"."""

    origin: Origin = "trace"
    host: str = ""
    pid: int = 0
    started_ns: int = 0
    run: str = ""


@dataclass(frozen=True, slots=True)
class Frame:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


@dataclass(frozen=True, slots=True)
class Group:
    """A process group or communicator, as one member sees it."""

    key: str  # equal on all members, and on no other group of the attempt
    name: str
    size: int  # 0 when unknown
    index: int | None  # this member's rank within the group
    ranks: tuple[int, ...]  # global ranks by index; empty when this member does not know them
    backend: str = ""
    layer: str = "torch"
    description: str = ""
    aligned: bool = True  # False when it was first seen mid-life, so positions may be offset
    cpu_side: bool = False  # of a torch group that has another backend for its devices


@dataclass(frozen=True, slots=True)
class Ending:
    how: Literal["exit", "exception", "signal", "vanished"]
    time_ns: int
    code: int = 0  # exit status or signal number
    signal: int = 0  # also when it had raised before the signal came
    text: str = ""
    stack: tuple[Frame, ...] = ()
    quote: str = ""

    @property
    def clean(self) -> bool:
        return self.how == "exit" and self.code == 0


def frames_from(rows: Iterable[Any]) -> tuple[Frame, ...]:
    """Frames from the `[file, line, function]` rows that events hold, outermost first."""
    return tuple(Frame(str(file), int(line), str(function)) for file, line, function in rows)


class Process:
    """Events are held in memory. Calls are loaded on demand, so that a job of any size fits."""

    def __init__(
        self,
        source: str,
        header: Header,
        events: Iterable[Event] = (),
        calls: Calls | Callable[[], Calls] | None = None,
        last_call_ns: int = 0,
    ):
        self.source = source
        self.header = header
        self.events = tuple(events)
        self._by_name: dict[str, list[Event]] = {}
        for event in self.events:
            self._by_name.setdefault(event.name, []).append(event)
        self.cut_off = False  # the file lost its end, so the process did more than is known
        self._calls = Calls.of(()) if calls is None else calls
        self._last_call_ns = last_call_ns

    def __repr__(self) -> str:
        return f"Process({self.source!r}, rank={self.rank})"

    def calls(self) -> Calls:
        return self._calls if isinstance(self._calls, Calls) else self._calls()

    def named(self, name: str) -> list[Event]:
        return list(self._by_name.get(name, ()))

    def last(self, name: str) -> Event | None:
        found = self._by_name.get(name)
        return found[-1] if found else None

    @cached_property
    def rank(self) -> int | None:
        """The global rank. None for launchers, workers and text that names no rank."""
        event = self.last("rank")
        return None if event is None else int(event.data["rank"])

    @cached_property
    def world_size(self) -> int:
        event = self.last("rank")
        return 0 if event is None else int(event.data.get("world_size", 0))

    @cached_property
    def last_seen_ns(self) -> int:
        times = (event.time_ns for event in self.events)
        return max(self.header.started_ns, self._last_call_ns, *times)

    @cached_property
    def groups(self) -> dict[int, Group]:
        """By the id in the `group` column. A later event for an id replaces an earlier one."""
        return {int(event.data["id"]): _group_from(event.data) for event in self.named("group")}

    @cached_property
    def ending(self) -> Ending | None:
        """None while the process runs, and when the evidence stops before it did."""
        ends = self.named("exit")
        if not ends:
            raised = self.last("exception")
            return _ending_from(raised, "exception") if raised else None
        # The parent's report is the most exact, and "vanished" says the least.
        end = min(ends, key=lambda e: (e.data["how"] == "vanished", e.data.get("by") != "parent"))
        time_ns = min(event.time_ns for event in ends)
        if all(e.data.get("by") == "collector" for e in ends):
            # A new collector dates a death by the last call.
            time_ns = max([time_ns, *(alive.time_ns for alive in self.named("alive"))])
        ending = _ending_from(end, end.data["how"], time_ns)
        raised = self.last("exception")
        if raised is None or ending.clean:
            return ending
        return replace(_ending_from(raised, "exception"), code=ending.code, signal=ending.signal)

    def stack(self, site: int) -> tuple[Frame, ...]:
        """The Python frames of a call site, outermost first."""
        sites, frames = self._sites_and_frames
        stack: list[Frame] = []
        seen = set()
        while site not in seen and site in sites:
            seen.add(site)
            ids, site = sites[site]
            stack[:0] = [frames[id_] for id_ in ids if id_ in frames]
        return tuple(frame for frame in stack if _OUR_WRAPPERS not in frame.file)

    def label(self, label: int) -> str:
        return self._texts("label", "id").get(label, "")

    def error_text(self, call: int) -> str:
        return self._texts("error", "call").get(call, "")

    def quote(self, call: int) -> str:
        """The log line that a call was read from, as `file:line: text`."""
        return self._texts("quote", "call").get(call, "")

    def _texts(self, name: str, key: str) -> dict[int, str]:
        if name not in self._text_tables:
            found = (event.data for event in self.named(name))
            self._text_tables[name] = {
                data[key]: str(data.get("text", "")) for data in found if type(data.get(key)) is int
            }
        return self._text_tables[name]

    @cached_property
    def _text_tables(self) -> dict[str, dict[int, str]]:
        return {}

    @cached_property
    def _sites_and_frames(self) -> tuple[dict[int, tuple[list[int], int]], dict[int, Frame]]:
        """A site is its frames' ids and the site that it is within. A damaged one has no stack."""
        sites, frames = {}, {}
        for data in (event.data for event in self.named("site")):
            with contextlib.suppress(*DAMAGE):
                for id_, file, line, function in data.get("new_frames", ()):
                    frames[int(id_)] = Frame(str(file), int(line), str(function))
                sites[int(data["id"])] = list(map(int, data["frames"])), int(data.get("within", 0))
        return sites, frames


def _group_from(data: Mapping[str, Any]) -> Group:
    ranks = unfold(data.get("ranks", ""))
    return Group(
        key=str(data["key"]),
        name=str(data.get("name", data["key"])),
        size=int(data.get("size", len(ranks))),
        index=data.get("index"),
        ranks=ranks,
        backend=data.get("backend", ""),
        layer=data.get("layer", "torch"),
        description=data.get("description", ""),
        aligned=data.get("aligned", True),
        cpu_side=bool(data.get("cpu_side")),
    )


def _ending_from(event: Event, how: Any, time_ns: int | None = None) -> Ending:
    data = event.data
    return Ending(
        how=how,
        time_ns=event.time_ns if time_ns is None else time_ns,
        code=int(data.get("code", 0)),
        signal=int(data.get("code", 0)) if how == "signal" else 0,
        text=str(data.get("text", "")),
        stack=frames_from(data.get("stack", ())),
        quote=data.get("quote", ""),
    )
