"""A thread that empties rings into memory, so that a slow trace directory overruns none."""

from __future__ import annotations

import select
import threading
import time
from collections.abc import Callable
from pathlib import Path

from pytracer.collector.feed import Feed
from pytracer.collector.spool import Spool, owner_runs, remove_recording

_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.05, 0.01
_BUSY_ROWS_A_SECOND = 10_000
# Waking costs more than draining, so a job whose processes have all been there a while is polled
# more rarely. A ring that is large enough holds 300,000 records a second at that pace.
_SETTLED_POLL_SECONDS, _SETTLED_AFTER_SECONDS, _LARGE_RING = 0.2, 5, 1 << 16
PATIENCE_SECONDS = 10


class Drainer:
    def __init__(self, spools: list[Spool]):
        self.spools = spools
        self.feeds: dict[Path, Feed] = {}
        self.lock = threading.Lock()  # guards the feeds and everything in them
        self.attention = threading.Event()  # something should be saved without delay
        self.on_overdue: Callable[[], None] = lambda: None  # runs in the drainer's thread
        self._unattended_seconds = 0.0  # summed over sleeps, so a suspended job adds none
        self._unsettled_at = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="drainer", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def poll(self, last_chance: bool = False) -> int:
        """Returns the most rows that any one process added."""
        most = 0
        with self.lock:
            self._discover()
            for feed in self.feeds.values():
                held = feed.changed_rows
                feed.poll(time.time_ns(), last_chance)
                most = max(most, feed.changed_rows - held)
                if feed.urgent or feed.is_backed_up:
                    self.attention.set()
        return most

    def attended(self) -> None:
        """The collector calls it whenever it gets on."""
        self._unattended_seconds = 0

    def retire(self, feed: Feed) -> None:
        with self.lock:
            remove_recording(feed.path)
            del self.feeds[feed.path]

    def _run(self) -> None:
        pause = _POLL_SECONDS
        while True:
            if self.poll() > _BUSY_ROWS_A_SECOND * pause:
                self._stopping.wait(pause := _BUSY_POLL_SECONDS)
            elif exits := self._exits_if_settled():
                exits.poll(1000 * (pause := _SETTLED_POLL_SECONDS))
            else:
                self._stopping.wait(pause := _POLL_SECONDS)
            if self._stopping.is_set():
                return
            self._unattended_seconds += pause
            if self._unattended_seconds > PATIENCE_SECONDS:
                self.on_overdue()

    def _exits_if_settled(self) -> select.poll | None:
        """A death must still be dated closely."""
        exits = select.poll()
        with self.lock:
            for feed in self.feeds.values():
                if feed.exit_watch.descriptor < 0 or feed.ring.capacity < _LARGE_RING:
                    self._unsettled_at = time.monotonic()
                else:
                    exits.register(feed.exit_watch.descriptor, select.POLLIN)
            is_settled = time.monotonic() - self._unsettled_at > _SETTLED_AFTER_SECONDS
            return exits if self.feeds and is_settled else None

    def _discover(self) -> None:
        for path in (path for spool in self.spools for path in spool.rings()):
            if path in self.feeds:
                continue
            self._unsettled_at = time.monotonic()
            try:
                self.feeds[path] = Feed(path)
            except (OSError, ValueError, LookupError):
                if not owner_runs(path):
                    remove_recording(path)
