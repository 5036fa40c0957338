"""Appends to one process's trace file, and survives a directory that is full or gone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from pytracer.collector.new_groups import with_new_groups_folded
from pytracer.collector.trim import DEFAULT_MAX_MB, allowed_growth, trim
from pytracer.common.errors import PytracerError
from pytracer.trace.calls import Calls
from pytracer.trace.files import VOLUME, file_suffix
from pytracer.trace.process import Event, Header
from pytracer.trace.read import read_file
from pytracer.trace.write import encode_batch, encode_prelude

_NO_CALLS = Calls.of(())
_FAST_NS = 30 * 10**9  # from one trim to the next


class TraceFile:
    def __init__(self, directory: Path, header: Header, cap: int = DEFAULT_MAX_MB * 1_000_000):
        self._cap = cap
        self.directory = directory
        self.header = header
        self.rank: int | None = None
        self.events: list[Event] = []  # all so far: a new file needs them again
        self.path: Path | None = None  # None until something is written
        self.size = 0
        self.was_removed = False
        self._events_written = 0
        self._calls_dropped = 0
        self._size_after_trim = 0
        self._trimmed_ns = 0

    def resume(self) -> Calls:
        """Carries on with the file that an earlier collector began. Returns its recent calls."""
        found = self.directory.glob(f"*{file_suffix(self.header)}")
        for path in (path for path in found if not VOLUME.fullmatch(path.name)):
            with contextlib.suppress(OSError, PytracerError):
                contents = read_file(path, whole=True)
                self._note(contents.process.events)
                self.path, self.size = path, contents.whole_bytes
                self._events_written = len(self.events)
                return contents.process.calls(())
        return _NO_CALLS

    def append(self, calls: Calls | None, events: Sequence[Event]) -> None:
        """On OSError the calls are dropped and counted, and the events wait for the next try."""
        calls = _NO_CALLS if calls is None else calls
        self._note(with_new_groups_folded(events))
        try:
            try:
                self._write(calls)
            except FileNotFoundError:
                if self.path is None:
                    raise
                self._start_again()
                self._write(calls)
        except OSError:
            self._calls_dropped += len(calls)
            raise

    def _note(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.name == "rank":
                self.rank = event.data.get("rank")
        self.events += events

    def _start_again(self) -> None:
        self.path, self.size, self._events_written, self._size_after_trim = None, 0, 0, 0
        self.was_removed = True
        text = "the trace file was removed while the job ran, so its earlier calls are missing"
        self.events = [event for event in self.events if event.name not in ("history", "trimmed")]
        self.events.append(Event("warning", self.events[-1].time_ns, {"text": text}))

    def _write(self, calls: Calls) -> None:
        events = self.events[self._events_written :]
        if self._calls_dropped:
            lost = {"records": self._calls_dropped, "cause": "the trace could not be written"}
            events.append(Event("lost", self.header.started_ns, lost))
        data = encode_batch(calls, events)
        role = "process" if self.rank is None else f"rank{self.rank}"
        wanted = self.directory / f"{role}{file_suffix(self.header)}"
        if self.path is None:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._write_at_end(wanted, os.O_CREAT, encode_prelude(self.header) + data)
        else:
            if self.path != wanted:
                self.path = self.path.rename(wanted)
            self._write_at_end(wanted, 0, data)
        self.path, self._events_written, self._calls_dropped = wanted, len(self.events), 0
        now_ns = max([*calls["issued_ns"][-1:].tolist(), *(e.time_ns for e in events)], default=0)
        growth = allowed_growth(self._cap, is_fast=now_ns - self._trimmed_ns < _FAST_NS)
        if self.size > self._size_after_trim + max(growth, self._size_after_trim // 4):
            self._trimmed_ns = now_ns
            with contextlib.suppress(OSError, PytracerError):
                self._trim(wanted)

    def _trim(self, path: Path) -> None:
        self._size_after_trim = self.size  # if this fails, or cannot help, do not try at once again
        self.events = trim(path, self._cap)
        self.size = self._size_after_trim = path.stat().st_size
        self._events_written = len(self.events)

    def _write_at_end(self, path: Path, flags: int, data: bytes) -> None:
        # Closing after each batch is what makes it visible to other NFS clients.
        with open(os.open(path, os.O_WRONLY | flags, 0o666), "wb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size != self.size:
                file.truncate(self.size)  # half a batch would hide all that follow it
            file.seek(self.size)
            remaining = memoryview(data)
            while remaining:
                remaining = remaining[file.write(remaining) :]
        self.size += len(data)
