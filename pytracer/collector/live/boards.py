"""Where the nodes of a job meet: in the trace directory, or in an object store."""

from __future__ import annotations

import contextlib
import os
import time
from concurrent.futures import wait
from pathlib import Path

from pytracer.collector.live.family import Family
from pytracer.collector.live.summaries import Noticeboard, Summary
from pytracer.collector.upload.link import Link
from pytracer.collector.upload.meeting import Meeting
from pytracer.collector.upload.uploader import Uploader
from pytracer.probe.background import in_background

REPORT = "verdict.json"
_GATHER_SECONDS, _STORE_SECONDS = 10, 3


class Board:
    """With a directory that all nodes share, or with none but its own."""

    def __init__(self, family: Family):
        self._family = family
        self._noticeboard: Noticeboard | None = None

    @property
    def place(self) -> str:
        """Where the user finds the traces."""
        return str(self._family.directory)

    def exchange(self, own: Summary, read_all: bool) -> tuple[bool, list[Summary]]:
        """Whether this node leads, and the other nodes' summaries. The leader's is the first."""
        if not self._family.directory:
            return own.speaks, []
        self._noticeboard = self._noticeboard or Noticeboard(self._family.directory, own)
        return self._noticeboard.exchange(own, read_all)

    def refresh(self, own: Summary) -> None:
        """Makes the next exchange current, however long that takes."""

    def note_trouble(self) -> None:
        return

    def gather(self, at_exit: bool) -> list[str]:
        """The paths at which all nodes' traces are current. It may wait for them."""
        return [str(self._family.directory)]

    def last_report(self) -> bytes:
        with contextlib.suppress(OSError):
            return Path(str(self._family.directory), REPORT).read_bytes()
        return b""

    def save_report(self, report: bytes) -> None:
        partial = Path(str(self._family.directory), f".{REPORT}-{os.urandom(4).hex()}")
        with contextlib.suppress(OSError):  # the collector warns of a directory that fails
            try:
                partial.write_bytes(report)
                partial.replace(partial.with_name(REPORT))
            finally:
                partial.unlink(missing_ok=True)

    def leave(self) -> None:
        if self._noticeboard:
            self._noticeboard.withdraw()


class StoreBoard(Board):
    """While the store does not answer, each node has only its own directory."""

    def __init__(self, family: Family, url: str):
        super().__init__(family)
        self._link = Link(url)
        self.uploader = Uploader(self._link, family)
        self._meeting = Meeting(self._link.summaries)
        self._own = Summary()
        self._others: list[Summary] | None = None

    @property
    def place(self) -> str:
        return super().place if self._others is None else self._link.url

    def exchange(self, own: Summary, read_all: bool) -> tuple[bool, list[Summary]]:
        local = super().exchange(own, read_all)
        own.wanted, own.served = self.uploader.wanted, self.uploader.served
        self._own, view = own, self._meeting.exchange(own)
        self._others = view and view[1]
        if view and not view[0] and view[1]:
            self.uploader.wanted = view[1][0].wanted
        return view or local

    def refresh(self, own: Summary) -> None:
        self._meeting.exchange(own)
        self._meeting.refresh(_STORE_SECONDS)

    def note_trouble(self) -> None:
        self.uploader.hurry()

    def gather(self, at_exit: bool) -> list[str]:
        request = self.uploader.wanted = time.time_ns()
        if at_exit:  # the collector no longer ticks, and has made its last upload
            self.uploader.served = request
        deadline = time.monotonic() + _GATHER_SECONDS
        while time.monotonic() < deadline:
            if at_exit:
                self.exchange(self._own, read_all=True)
            if self._others is None:
                return super().gather(at_exit)
            if all(node.served == request for node in self._others):
                break
            time.sleep(0.1)
        return [*super().gather(at_exit), self._link.url]

    def last_report(self) -> bytes:
        fetched = in_background(lambda: self._link.summaries.get(REPORT))
        is_there = wait([fetched], self._patience).done and not fetched.exception()
        return fetched.result() if is_there else super().last_report()

    def save_report(self, report: bytes) -> None:
        super().save_report(report)
        wait([in_background(lambda: self._link.summaries.put(REPORT, report))], self._patience)

    def leave(self) -> None:
        super().leave()
        self._meeting.leave(self._patience)
        self._link.close()

    @property
    def _patience(self) -> float:
        return 0 if self._others is None else _STORE_SECONDS
