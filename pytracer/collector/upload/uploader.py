"""Copies this node's traces to the store: each minute, and at once when there is trouble."""

from __future__ import annotations

import contextlib
import io
import math
import os
import tarfile
import time
from collections import defaultdict
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from pytracer.collector.collector import Collector, Recording
from pytracer.collector.live.family import Family
from pytracer.collector.live.summaries import host_in_names
from pytracer.collector.upload.link import Link
from pytracer.common.store import BUNDLES, VOLUMES
from pytracer.probe.background import in_background
from pytracer.trace.calls import Calls
from pytracer.trace.files import VOLUME
from pytracer.trace.process import Event
from pytracer.trace.volumes import read_from

_EVERY_SECONDS, _FIRST_AFTER_SECONDS, _LEAST_GAP_SECONDS, _RETRY_SECONDS = 60, 10, 1, 10
_AT_EXIT_SECONDS, _AT_EXIT_IN_VAIN_SECONDS = 15, 2
_URGENT = ("snapshot", "asked_to_end", "exception")


@dataclass
class _Parcel:
    directory: Path
    traces: dict[str, bytes] = field(default_factory=dict)
    volumes: dict[str, int] = field(default_factory=dict)  # the size of each


class Uploader:
    def __init__(self, link: Link, family: Family):
        self.wanted = self.served = 0  # the leading node's latest request, and the latest met
        self._link, self._family = link, family
        self._key = f"{BUNDLES}/{host_in_names()}-{os.getpid()}-{time.time_ns()}.tar.zst"
        self._earlier = _states(family.directory) if family.directory else {}
        self._sent = self._earlier
        self._pieces: dict[str, list[int]] = defaultdict(lambda: [0])  # where each starts or ends
        self._upload: Future[None] | None = None
        self._due, self._not_before = time.monotonic() + _FIRST_AFTER_SECONDS, 0.0

    def hurry(self) -> None:
        self._due = -math.inf

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        if any(event.name in _URGENT for event in events):
            self.hurry()

    def tick(self, collector: Collector) -> None:
        now = time.monotonic()
        if problem := self._link.problem:
            self._warn(collector, problem)
        if self._upload and self._upload.done():
            failed, self._upload = self._upload.exception(), None
            self._not_before = now + (_RETRY_SECONDS if failed else _LEAST_GAP_SECONDS)
            self._due = min(self._due, now) if failed else self._due
        is_due = now >= self._due or self.wanted != self.served
        if is_due and now >= self._not_before and not self._upload:
            collector.flush(everything=True)
            self._start()

    def close(self, collector: Collector, hurry: bool) -> None:
        seconds = _AT_EXIT_IN_VAIN_SECONDS if self._link.problem else _AT_EXIT_SECONDS
        deadline = time.monotonic() + seconds
        if not self._upload or wait([self._upload], seconds).done:
            last = self._start()
            if wait([last], max(0, deadline - time.monotonic())).done and not last.exception():
                return
        self._warn(collector, self._link.problem or f"no answer in {seconds} s")

    def _warn(self, collector: Collector, problem: str) -> None:
        collector.warn(
            f"cannot upload to {self._link.url}; the job goes on, and its traces are in "
            f"{self._family.directory}: {problem}"
        )

    def _start(self) -> Future[None]:
        """Reads here, in the thread that writes, so that no file is caught in mid-batch."""
        directory = self._family.directory
        states = _states(directory) if directory else {}
        parcel = _Parcel(directory) if directory and states != self._sent else None
        for name, state in states.items():
            if parcel is None or state == self._earlier.get(name):
                continue
            if VOLUME.fullmatch(name):
                parcel.volumes[name] = state[0]
                continue
            with contextlib.suppress(OSError):
                parcel.traces[name] = (parcel.directory / name).read_bytes()
        self._due = time.monotonic() + _EVERY_SECONDS
        self._upload = in_background(partial(self._send, parcel, states, self.wanted))
        return self._upload

    def _send(self, parcel: _Parcel | None, states: dict[str, tuple[int, int]], ask: int) -> None:
        line = self._link.traces
        if parcel:
            for name, size in parcel.volumes.items():  # first, since the traces are their index
                if (start := self._pieces[name][-1]) < size:
                    piece = read_from(parcel.directory, name, start, size - start)
                    line.put(f"{VOLUMES}/{name}/{start}", piece)
                    self._pieces[name].append(size)
            line.put(self._key, _bundle(parcel.traces))
        self._sent, self.served = states, ask
        for name in self._pieces.keys() - states.keys():  # given up at the disk cap
            for start in self._pieces.pop(name)[:-1]:
                line.delete(f"{VOLUMES}/{name}/{start}")


def _states(directory: Path) -> dict[str, tuple[int, int]]:
    """The size and time of each of this host's trace files."""
    states = {}
    for path in directory.glob(f"[!.]*-{host_in_names()}-*.arrow"):
        with contextlib.suppress(OSError):
            status = path.stat()
            states[path.name] = status.st_size, status.st_mtime_ns
    return states


def _bundle(files: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), int(time.time())
            archive.addfile(entry, io.BytesIO(data))
    return bytes(pa.compress(packed.getbuffer(), "zstd", asbytes=True))
