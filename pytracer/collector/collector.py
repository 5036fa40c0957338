"""Saves what the drainer has read, and lets observers add to it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from pytracer.collector.drainer import PATIENCE_SECONDS, Drainer
from pytracer.collector.feed import Chunk, Feed
from pytracer.collector.trace_file import TraceFile
from pytracer.collector.trim import DEFAULT_MAX_MB, disk_cap
from pytracer.common.heap import keep_freed_memory
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event, Header
from pytracer.trace.schema import ROW, ROW_NAMES

_FLUSH_EVERY_NS = 500_000_000
_FLUSH_BUSY_EVERY_NS = 900_000_000  # a rank that keeps calling is not what a verdict waits for
_BUSY_NS = 250_000_000
_TICK_SECONDS, _BUSY_TICK_SECONDS = 0.1, 0.45
_ROWS_TO_RESUME = 4096


@dataclass(eq=False)
class Recording:
    """A process that records, and its trace file."""

    feed: Feed
    file: TraceFile
    flushed_ns: int = 0


class Observer(Protocol):
    """Runs in the collector's main thread. An observer that raises is dropped, with a warning."""

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None: ...

    def tick(self, collector: Collector) -> None: ...

    def close(self, collector: Collector, hurry: bool) -> None: ...


class Collector:
    def __init__(
        self,
        drainer: Drainer,
        observers: list[Observer],
        say: Callable[[str], None] | None = None,
    ):
        """`say` prints to the user. Without it, a traced process prints the warning."""
        keep_freed_memory()
        pa.set_memory_pool(pa.system_memory_pool())  # so that this holds for its buffers too
        self.drainer = drainer
        self.recordings: dict[Path, Recording] = {}
        self._observers = observers
        self._say = say
        self._warned = False
        self.warned_of_delay = False
        drainer.attended()
        drainer.on_overdue = self._warn_of_delay

    def tick(self) -> None:
        """Waits a moment, then saves what is due."""
        self.drainer.attention.wait(self._pause())
        self.drainer.attention.clear()
        self.drainer.attended()
        self.flush(everything=False)
        self._tell(lambda observer: observer.tick(self))

    def _pause(self) -> float:
        """Longer while every process keeps calling, but no save is put off."""
        now, recordings = time.time_ns(), self.recordings.values()
        if not recordings or any(now - own.feed.progress_ns > _BUSY_NS for own in recordings):
            return _TICK_SECONDS
        return min(-now % _FLUSH_BUSY_EVERY_NS / 1e9, _BUSY_TICK_SECONDS)

    def close(self, hurry: bool = False) -> None:
        """Saves all that has been recorded. `hurry`: this process is about to be killed."""
        self.drainer.stop()
        self.drainer.poll(last_chance=True)
        self.flush(everything=True)
        self._tell(lambda observer: observer.close(self, hurry))
        self.drainer.poll(last_chance=True)  # or one that has died since would need a collector
        self.flush(everything=False)

    def record(self, pid: int, name: str, data: Mapping[str, Any]) -> bool:
        """Adds an event to a recording process's trace. False if there is no such process."""
        with self.drainer.lock:
            feeds = [feed for feed in self.drainer.feeds.values() if feed.pid == pid]
            for feed in feeds:
                feed.add(name, time.time_ns(), data)
                feed.urgent = True
        return bool(feeds)

    def warn(self, text: str) -> None:
        """Says the first thing that went wrong, and no more."""
        if self._warned:
            return
        self._warned = True
        with self.drainer.lock:
            living = [feed for feed in self.drainer.feeds.values() if feed.alive]
            if self._say is None and living:
                living[0].ring.warn(text)
        if self._say is not None:
            self._say(text)

    def flush(self, everything: bool) -> None:
        with self.drainer.lock:
            feeds = list(self.drainer.feeds.values())
        for feed in feeds:
            recording = self.recordings.get(feed.path) or self._open(feed)
            now = time.time_ns()
            with self.drainer.lock:
                if not (everything or _is_due(recording, now)):
                    continue
                if feed.alive:
                    feed.read(now)  # a sign of life also says that no call is left out
                if feed.alive and (everything or not feed.changed_rows):
                    feed.note_alive(now)
                chunk, finished = feed.take(), feed.finished
            recording.flushed_ns = now
            self._save(recording, chunk)
            if finished:
                self.drainer.retire(feed)
                del self.recordings[feed.path]

    def _warn_of_delay(self) -> None:
        with self.drainer.lock:
            directories = {feed.identity["directory"] for feed in self.drainer.feeds.values()}
        if directories and not self._warned:
            self.warned_of_delay = True
            self.warn(
                f"saving traces to {min(directories)} has taken over {PATIENCE_SECONDS} s. The job "
                "goes on, but its traces are incomplete until that directory answers"
            )

    def _open(self, feed: Feed) -> Recording:
        identity = feed.identity
        header = Header(
            "trace", identity["host"], feed.pid, identity["started_ns"], identity["run"]
        )
        file = TraceFile(Path(identity["directory"]), header, self._disk_cap())
        if feed.resumed:
            earlier = file.resume()
            with self.drainer.lock:
                _adopt_rows(feed, earlier)
                feed.resume(any(event.name == "exit" for event in file.events))
        recording = self.recordings[feed.path] = Recording(feed, file)
        return recording

    def _disk_cap(self) -> int:
        try:
            return disk_cap()
        except ValueError as error:
            self.warn(str(error))
            return DEFAULT_MAX_MB * 1_000_000

    def _save(self, recording: Recording, chunk: Chunk) -> None:
        calls, events = Calls.in_table(chunk.calls), [Event(*raw) for raw in chunk.events]
        if len(calls) or events:
            try:
                recording.file.append(calls, events)
            except OSError as error:
                reason = error.strerror or error
                self.warn(f"cannot write traces to {recording.file.directory}: {reason}")
            if recording.file.was_removed:
                self.warn(f"traces in {recording.file.directory} were removed; writing new ones")
        recording.feed.mark_saved(chunk)
        self._tell(lambda observer: observer.saved(recording, calls, events))

    def _tell(self, notify: Callable[[Observer], None]) -> None:
        for observer in list(self._observers):
            try:
                notify(observer)
            except Exception as error:
                self._observers.remove(observer)
                self.warn(f"{type(observer).__name__} stopped, but tracing goes on: {error!r}")


def _is_due(recording: Recording, now: int) -> bool:
    feed, waited = recording.feed, abs(now - recording.flushed_ns)
    quiet = now - feed.progress_ns
    every = _FLUSH_BUSY_EVERY_NS if quiet < _BUSY_NS else _FLUSH_EVERY_NS
    if every == _FLUSH_BUSY_EVERY_NS and now // every != recording.flushed_ns // every:
        waited = every  # busy ranks are saved together, while that code is in the CPU's caches
    if feed.urgent or (feed.has_news and waited >= every) or feed.is_backed_up:
        return True
    # Signs of life say how long a wait has lasted. They thin out as it goes on.
    return waited >= min(max(every, quiet // 10), 60_000_000_000)


def _adopt_rows(feed: Feed, earlier: Calls) -> None:
    """The ring may hold later news of calls that are already in the file."""
    for index in range(max(0, len(earlier) - _ROWS_TO_RESUME), len(earlier)):
        call = earlier.row(index)
        row = np.array([tuple(getattr(call, name) for name in ROW_NAMES)], ROW)
        feed.ring.adopt(row.tobytes(), list(call.splits))
