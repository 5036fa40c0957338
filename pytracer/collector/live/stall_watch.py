"""Takes snapshots of the job when it stops making progress, and again as the stall goes on."""

from __future__ import annotations

import time
from concurrent.futures import Future
from typing import Any

from pytracer.capture.process_facts import describe_process
from pytracer.collector.collector import Collector, Recording
from pytracer.collector.live.family import Family
from pytracer.collector.live.pulse import Pulse
from pytracer.probe.background import in_background
from pytracer.probe.children import end_all
from pytracer.probe.devices import read_devices
from pytracer.probe.family_tree import belonging_to
from pytracer.probe.snapshot import Effort, import_under_way, take_snapshot
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

# The verdict is waiting for the first one.
_FIRST = Effort(samples=3, seconds=0.5, patience=1, native_seconds=0.5)
_LATER = Effort(samples=3, seconds=2, patience=10, native_seconds=5)
_WITHOUT_PAUSING = Effort(samples=3, seconds=0.5, patience=1, native_seconds=0)
_LONGEST_GAP_SECONDS = 3600
_FREE_PAUSES = 4

Found = dict[int, tuple[dict[str, Any], dict[str, Any]]]  # by pid: its facts and its snapshot


class StallWatch:
    def __init__(self, family: Family, pulse: Pulse, stall_after: float):
        self.rounds = 0  # rises whenever new evidence is in the traces
        self.has_evidence = False  # of the present stall
        self._family, self._pulse, self._stall_after = family, pulse, stall_after
        self._due = stall_after
        self._beats = pulse.beats
        self._stalls = 0
        self._snapshot: Future[Found] | None = None
        self._snapshot_beats = 0
        self._snapshot_quiet = 0.0
        self._imports: set[tuple[int, str]] = set()
        self._imported_until = 0.0
        self._devices: Future[list[dict[str, Any]]] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._snapshot or self._devices)

    @property
    def age(self) -> float:
        """Seconds since the last snapshot of this stall began."""
        return self._pulse.quiet - self._snapshot_quiet

    @property
    def stuck_for(self) -> float:
        """The stall, less the part of it in which imports went on. A slow import is no fault."""
        return max(0, self._pulse.stalled_for - self._imported_until)

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        return

    def tick(self, collector: Collector) -> None:
        if self._beats != self._pulse.beats:
            self._beats, self._due, self.has_evidence = self._pulse.beats, self._stall_after, False
            self._imports, self._imported_until = set(), 0
        if self._snapshot and self._snapshot.done():
            done, self._snapshot = self._snapshot, None
            self._save(collector, done.result())
        if self._devices and self._devices.done():
            answered, self._devices = self._devices, None
            self._save_devices(collector, answered.result())
        if self._pulse.stalled_for >= self._due:
            self.start(collector)

    def close(self, collector: Collector, hurry: bool) -> None:
        end_all()

    def start(self, collector: Collector, quickly: bool = False) -> None:
        """Begins a snapshot, unless one is under way."""
        if self._snapshot:
            return
        quiet, pulse = self._pulse.quiet, self._pulse
        self._due = quiet + min(max(quiet, 5), _LONGEST_GAP_SECONDS)
        effort, waiting = _FIRST if quickly else self._effort(), pulse.pids_in_calls()
        recorders = sorted(self._family.recorders(collector), key=lambda p: p.pid in waiting)
        spools = [spool.path for spool in collector.drainer.spools]

        def work() -> Found:
            members = self._family.members(recorders)
            explained = belonging_to(waiting, members, {process.pid for process in recorders})
            found = take_snapshot(members, effort, explained, spools)
            extra = {"quiet_ns": int(quiet * 1e9)}
            return {pid: (describe_process(pid), {**data, **extra}) for pid, data in found.items()}

        self._snapshot = in_background(work)
        self._snapshot_beats, self._snapshot_quiet = pulse.beats, quiet
        self._devices = self._devices or in_background(read_devices)

    def _effort(self) -> Effort:
        """A job that is often slow is paused ever more rarely."""
        if self.has_evidence:
            return _LATER
        self._stalls += 1
        is_power_of_two = self._stalls & (self._stalls - 1) == 0
        return _FIRST if self._stalls <= _FREE_PAUSES or is_power_of_two else _WITHOUT_PAUSING

    def _save(self, collector: Collector, found: Found) -> None:
        if self._snapshot_beats != self._pulse.beats:
            return
        # A rank that has moved on since is not where the snapshot shows it.
        with collector.drainer.lock:
            feeds = list(collector.drainer.feeds.values())
        began = min((data["round"] for _, data in found.values()), default=time.time_ns())
        moved = {feed.pid for feed in feeds if feed.progress_ns > began or not feed.alive}
        for pid, (facts, data) in found.items():
            if pid not in moved and (facts["command"] or data["state"] == "zombie"):
                self._family.describe(collector, pid, facts)
                self._family.record(collector, pid, "snapshot", data)
        collector.flush(everything=True)
        imports = {(pid, at) for pid, (_, data) in found.items() if (at := import_under_way(data))}
        if imports - self._imports:
            self._imports |= imports
            self._imported_until = self._pulse.quiet
        self.rounds += 1
        self.has_evidence = True

    def _save_devices(self, collector: Collector, reports: list[dict[str, Any]]) -> None:
        recorders = [process.pid for process in self._family.recorders(collector)]
        if reports and (pid := next(iter(recorders), self._family.root)):
            for report in reports:
                self._family.record(collector, pid, "devices", report)
            collector.flush(everything=True)
            self.rounds += 1
