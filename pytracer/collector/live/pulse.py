"""How long this node's part of the job has made no progress."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import NamedTuple

from pytracer.collector.collector import Collector, Recording
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event
from pytracer.trace.vocabulary import DEVICE_MARKS, Flag, Op

_MILESTONES = ("rank", "group", "phase", "launch", "comm_init", "pause")
_LONGEST_TICK_SECONDS = 2  # after a longer one, the job was suspended or the disk was stuck
_MOST_OPEN = 4096
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0|\[?::1?\]?")


class _Open(NamedTuple):
    explains_wait: bool
    issued_ns: int


class Pulse:
    def __init__(self) -> None:
        self.quiet = 0.0  # seconds
        self.beats = 0  # rises with each sign of progress
        self.troubles = 0  # rises when a call fails or a process ends badly
        self.ranks: dict[str, set[int]] = defaultdict(
            set
        )  # by the size and the store of their world
        self.meetings: set[str] = set()  # where its launchers meet those of other nodes
        self._capturing: set[Recording] = set()
        self._with_visible_replays: set[Recording] = set()
        self._open: dict[Recording, dict[int, _Open]] = defaultdict(dict)
        self._pauses: dict[tuple[Recording, int], int] = {}  # when each runs out
        self._ticked = time.monotonic()

    @property
    def has_ranks(self) -> bool:
        return any(self.ranks.values())

    @property
    def stalled_for(self) -> float:
        """Silence alone is no stall where graphs may be replayed unseen, as by a static runtime."""
        unseen = self._capturing - self._with_visible_replays
        return 0 if unseen and not any(self._open.values()) else self.quiet

    def pids_in_calls(self) -> set[int]:
        return {
            recording.feed.pid
            for recording, calls in self._open.items()
            if any(call.explains_wait for call in calls.values())
        }

    def waited(self, recording: Recording) -> float:
        """Seconds since the oldest of its unfinished calls was issued."""
        now, calls = time.time_ns(), self._open.get(recording, {}).values()
        return (now - min((call.issued_ns for call in calls), default=now)) / 1e9

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        self._note_worlds(events)
        self._note_pauses(recording, events)
        failed = bool(calls["error"].any()) or any(map(_is_failure, events))
        self.troubles += failed
        if len(calls):
            self._track(recording, calls)
        if any(event.name == "graphs" for event in events):
            self._with_visible_replays.add(recording)
        # Giving up, and the clean-up that follows it, is no progress.
        has_called = (calls["op"] != Op.LANDMARK.value).any()
        if not failed and (has_called or any(map(_is_milestone, events))):
            age = (time.time_ns() - recording.feed.progress_ns) / 1e9
            self.quiet = min(self.quiet, max(age, 0))
            self.beats += 1
        if recording.feed.finished:
            self._open.pop(recording, None)
            self._capturing.discard(recording)
            self._with_visible_replays.discard(recording)

    def tick(self, collector: Collector) -> None:
        now = time.monotonic()
        self.quiet += min(now - self._ticked, _LONGEST_TICK_SECONDS)
        self._ticked = now
        self._pauses = {
            key: until
            for key, until in self._pauses.items()
            if until > time.time_ns() and not key[0].feed.finished
        }
        if self._pauses:
            self.quiet = 0

    def close(self, collector: Collector, hurry: bool) -> None:
        return

    def _note_worlds(self, events: list[Event]) -> None:
        for data in (event.data for event in events if event.name == "rank"):
            self.ranks[f"{data.get('world_size')} {data.get('store', '')}"].add(data["rank"])
        for event in (event for event in events if event.name in ("launch", "phase")):
            host, _, port = str(event.data.get("endpoint", "")).rpartition(":")
            if host and not _LOOPBACK.fullmatch(host):
                self.meetings.add(f"{host}:{port}")

    def _note_pauses(self, recording: Recording, events: list[Event]) -> None:
        for event in (event for event in events if event.name == "pause"):
            seconds = event.data.get("seconds", 0)  # its end has none
            self._pauses[recording, event.data["id"]] = event.time_ns + int(seconds * 1e9)

    def _track(self, recording: Recording, calls: Calls) -> None:
        flags, ids, open_ = calls["flags"], calls["call"], self._open[recording]
        captured = flags & Flag.CAPTURED.value > 0
        if captured.any():
            self._capturing.add(recording)
        unfinished = (flags & Flag.WATCHED.value > 0) & (calls["done_ns"] == 0)
        marked = flags & DEVICE_MARKS > 0
        unfinished = (unfinished & ~marked) | (marked & (calls["device_ended_ns"] == 0))
        pending = (unfinished | (calls["returned_ns"] == 0)) & (calls["op"] <= Op.COMM_INIT.value)
        pending &= ~captured & (calls["error"] == 0)
        for id_ in open_.keys() & ids.tolist() if open_ else ():
            del open_[id_]
        rows = pending.nonzero()[0][: max(0, _MOST_OPEN - len(open_))]
        # A message on the device may have been posted early, with the host anywhere by now.
        explains = ~marked[rows] | (calls["op"][rows] < Op.SEND.value)
        found = map(_Open, explains.tolist(), calls["issued_ns"][rows].tolist())
        open_.update(zip(ids[rows].tolist(), found, strict=True))


def _is_milestone(event: Event) -> bool:
    # What the collector says of a process comes with `cpus`, and is no sign of its progress.
    return event.name in _MILESTONES or (event.name == "process" and "cpus" not in event.data)


def _is_failure(event: Event) -> bool:
    if event.name == "exit":
        return event.data.get("how") != "exit" or bool(event.data.get("code"))
    failed = event.name in _MILESTONES and event.data.get("state") == "failed"
    return failed or event.name == "exception"
