"""One process of a job: who it was, what it called and what else happened to it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytracer._readers import Survey
from pytracer.common.cached import cached_property
from pytracer.common.ranges import unfold
from pytracer.trace import events
from pytracer.trace.calls import Calls
from pytracer.trace.event import Event as Event
from pytracer.trace.event_log import EventLog, StoredEvents
from pytracer.trace.events import Frame as Frame
from pytracer.trace.sees import BY_ORIGIN

Stretch = tuple[bytes | memoryview, int, int, int]  # of a file, as pytracer._readers takes it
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


class Group(Struct, frozen=True):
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

    @property
    def is_default(self) -> bool:
        return self.description == "default_pg"


class Ending(Struct, frozen=True):
    how: Literal["exit", "exception", "signal", "vanished"]
    time_ns: int
    code: int = 0  # exit status or signal number
    signal: int = 0  # also when it had raised before the signal came
    text: str = ""
    stack: tuple[Frame, ...] = ()

    @property
    def clean(self) -> bool:
        return self.how == "exit" and self.code == 0


class Storage:
    """Where a process's calls are kept. This kind keeps them all alike."""

    past: events.Past | None = None  # the sums of its old calls
    problem = ""  # why some of those could not be read
    survey: Survey | None = None  # from when its file was read. Aligning takes it away

    def __init__(self, calls: Calls | Callable[[], Calls]):
        self._calls = calls

    @property
    def blocks(self) -> Sequence[events.Block]:
        """Of old calls, oldest first."""
        return ()

    @property
    def recent_stretch(self) -> Stretch | None:
        """Where `read` finds the calls if it is given no blocks, if that is one place."""
        return None

    def read(self, blocks: Sequence[events.Block] | None) -> Calls:
        return self._calls if isinstance(self._calls, Calls) else self._calls()


class Process(EventLog):
    """Events are held in memory. Calls are loaded on demand, so that a job of any size fits."""

    def __init__(
        self,
        source: str,
        header: Header,
        recorded: Iterable[Event] | StoredEvents = (),
        calls: Calls | Callable[[], Calls] | Storage | None = None,
        last_call_ns: int = 0,
    ):
        super().__init__(recorded)
        self.source = source
        self.header = header
        self.sees = BY_ORIGIN[header.origin]
        self.cut_off = False  # the file lost its end, so the process did more than is known
        calls = Calls.of(()) if calls is None else calls
        self.storage = calls if isinstance(calls, Storage) else Storage(calls)
        known = self.latest(events.Rank)
        # The global rank. None for launchers, workers and text that names no rank.
        self.rank = known.rank if known else None
        self.world_size = known.world_size if known else 0
        self.last_seen_ns = max(header.started_ns, last_call_ns, self.last_event_ns)
        # By the id in the `group` column. A later event for an id replaces an earlier one.
        self.groups = {joined.id: _group_from(joined) for joined in self.all(events.GroupJoined)}
        # None while the process runs, and when the evidence stops before it did.
        self.ending = self._ending()

    def __repr__(self) -> str:
        return f"Process({self.source!r}, rank={self.rank})"

    def calls(self, blocks: Sequence[events.Block] | None = None) -> Calls:
        """All that are kept; or the first, the recent and the unfinished, and those in `blocks`."""
        return self.storage.read(blocks)

    @property
    def parent(self) -> int:
        """The first pid on record, since an orphan gets a new one."""
        for known in self.all(events.Description):
            if known.parent:
                return known.parent
        return 0

    def _ending(self) -> Ending | None:
        ends, raised = self.all(events.Exit), self.latest(events.Raised)
        failure = None
        if raised is not None:
            failure = Ending("exception", raised.time_ns, text=raised.text, stack=raised.stack)
        if not ends:
            return failure
        # The parent's report is the most exact, and "vanished" says the least.
        end = min(ends, key=lambda end: (end.how == "vanished", end.by != "parent"))
        time_ns = min([end.time_ns for end in ends])
        if all(end.by == "collector" for end in ends):
            # A new collector dates a death by the last call.
            time_ns = max([time_ns, *(alive.time_ns for alive in self.named("alive"))])
        ending = Ending(end.how, time_ns, end.code, end.code if end.how == "signal" else 0)
        if failure is None or ending.clean:
            return ending
        return replace(failure, code=ending.code, signal=ending.signal)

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

    @cached_property
    def code_key(self) -> int:
        """Equal for processes whose sites mean the same, as those of most ranks do."""
        return hash(self.texts("site"))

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


def _group_from(joined: events.GroupJoined) -> Group:
    ranks = unfold(joined.ranks)
    name = joined.key if joined.name is None else joined.name
    size = len(ranks) if joined.size is None else joined.size
    details = joined.backend, joined.layer, joined.description, joined.aligned, joined.cpu_side
    return Group(joined.key, name, size, joined.index, ranks, *details)
