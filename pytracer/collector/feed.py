"""Reads one process's ring and journal into memory. It never touches the trace directory."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytracer._readers import CallTable, Ring, release_journal
from pytracer.collector.liveness import ExitWatch, exit_report, process_status

RawEvent = tuple[str, int, str]  # name, time and JSON

_PARENT_GRACE_NS = 300_000_000
_LIVENESS_EVERY_NS = 45_000_000
_LARGE_BATCH_ROWS = 20_000
_MOST_ROWS_HELD = 400_000  # beyond it the ring overruns, which the trace reports


@dataclass(slots=True)
class Chunk:
    """What a process recorded since the previous chunk."""

    calls: CallTable
    events: list[RawEvent]
    ticket: int
    journal_bytes: int


class Feed:
    def __init__(self, path: Path):
        """Raises ValueError while the process is still setting the ring up."""
        self.path = path
        self.ring = Ring(str(path))
        self._journal = str(path.with_suffix(".journal"))
        with open(self._journal, "rb") as journal:
            first = journal.readline()
        self.identity: dict[str, Any] = json.loads(first.split(b" ", 2)[2].decode(errors="replace"))
        self.pid: int = self.identity["pid"]
        self.resumed = self.ring.saved_journal_bytes > 0
        self.finished = False
        self.urgent = False  # the process is waiting for its trace to be saved
        self.changed_rows = 0
        self.progress_ns = time.time_ns()  # when it last recorded anything
        self._polled_ns = 0
        self._journal_bytes = self.ring.saved_journal_bytes or len(first)
        self._events: list[RawEvent] = []
        self._progress = 0
        self._has_exit = False
        self._died_ns = 0
        self._checked_ns = 0
        self.exit_watch = ExitWatch(self.pid)

    @property
    def alive(self) -> bool:
        return not self._died_ns

    @property
    def has_news(self) -> bool:
        return bool(self.changed_rows or self._events)

    @property
    def is_backed_up(self) -> bool:
        return self.changed_rows > _LARGE_BATCH_ROWS

    def is_running(self) -> bool:
        return process_status(self.pid, self.identity["started_ns"]).alive

    def resume(self, has_exit: bool) -> None:
        """Starts reading a ring that an earlier collector read, once its rows are adopted."""
        self.resumed = False
        self._has_exit |= has_exit
        self.poll(time.time_ns())

    def poll(self, now: int, last_chance: bool = False) -> None:
        """`last_chance`: do not wait for a dead process's parent to say how it ended."""
        if not last_chance:  # one that only clears leftovers was never this ring's collector
            self.ring.beat(now)
        if self.resumed:
            return
        if self.alive and (last_chance or now - self._checked_ns > _LIVENESS_EVERY_NS):
            self._check_process(now)
        self.read(now)
        if not self.alive and (last_chance or now - self._died_ns > _PARENT_GRACE_NS):
            if self._polled_ns:
                self.note_alive(self._polled_ns)
            if not self._has_exit:
                self.add("exit", self._died_ns, {"how": "vanished", "by": "collector"})
            self.finished = self.urgent = True

    def read(self, now: int) -> None:
        if self.changed_rows < _MOST_ROWS_HELD or not self.alive:
            self._polled_ns = self.ring.polled_ns  # first, so that its answers are drained too
            self.changed_rows = self.ring.drain(not self.alive)
        if self.ring.progress != self._progress or self.changed_rows >= _MOST_ROWS_HELD:
            self._progress, self.progress_ns = self.ring.progress, now
        # After the ring, so that every row finds the events that it refers to.
        self._read_journal(now)

    def add(self, name: str, time_ns: int, data: Any) -> None:
        self._append((name, time_ns, json.dumps(data)))

    def note_alive(self, time_ns: int) -> None:
        self.add("alive", time_ns, {"polled_ns": self._polled_ns} if self._polled_ns else {})

    def take(self) -> Chunk:
        calls, lost, ticket = self.ring.take()
        if lost:
            self.add("lost", time.time_ns(), {"records": lost})
            self.ring.warn("the collector fell behind and records were lost; see the report")
        events, self._events = self._events, []
        self.changed_rows, self.urgent = 0, False
        return Chunk(calls, events, ticket, self._journal_bytes)

    def mark_saved(self, chunk: Chunk) -> None:
        journal_grew = chunk.journal_bytes > self.ring.saved_journal_bytes
        self.ring.saved(chunk.ticket, chunk.journal_bytes)
        if journal_grew:
            release_journal(self._journal, chunk.journal_bytes)

    def _append(self, event: RawEvent) -> None:
        self._events.append(event)
        self._has_exit |= event[0] == "exit"
        self.urgent |= event[0] in ("exit", "exception")

    def _check_process(self, now: int) -> None:
        if self._checked_ns and self.exit_watch.surely_runs():
            return
        # Only the first look can meet a reused pid, and a clock may be set later.
        status = process_status(self.pid, 0 if self._checked_ns else self.identity["started_ns"])
        seen_before, self._checked_ns = self._checked_ns, now
        if status.alive:
            return
        self.exit_watch.close()
        self.ring.drain(True)
        self._died_ns = now if seen_before else min(now, self._last_sign_of_life())
        self.urgent = True
        if status.wait_status:
            self.add("exit", self._died_ns, exit_report(status.wait_status, "collector"))

    def _last_sign_of_life(self) -> int:
        """For a process that died unwatched, perhaps long ago."""
        try:
            return max(os.stat(self._journal).st_mtime_ns, self.ring.last_seen_ns)
        except OSError:
            return time.time_ns()

    def _read_journal(self, now: int) -> None:
        try:
            if os.stat(self._journal).st_size <= self._journal_bytes:
                return
            with open(self._journal, "rb") as journal:
                journal.seek(self._journal_bytes)
                text = journal.read()
        except OSError:
            return
        whole = text[: text.rfind(b"\n") + 1]
        self._journal_bytes += len(whole)
        for line in whole.split(b"\n"):
            parts = line.decode(errors="replace").split(" ", 2)
            if len(parts) == 3 and parts[0].isdigit():
                self._append((parts[1], int(parts[0]), parts[2]))
                if parts[1] != "site":  # which a landmark can bring too
                    self.progress_ns = now
