"""`--abort-after` and `--abort-on`: ends the job, once the evidence is saved."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable

import psutil

from pytracer.capture.process_facts import initial_environment
from pytracer.collector.collector import Collector, Recording
from pytracer.collector.live.follow import Live
from pytracer.common.message import _
from pytracer.probe.family_tree import is_alive, with_descendants
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

_EVIDENCE_SECONDS = 30
_FRESH_SECONDS = 3
_GRACE_SECONDS = 10
_LAST_LOOK_SECONDS = 5
_SETTING = "PYTRACER_ABORT_AFTER"


class Abort:
    def __init__(self, live: Live, say: Callable[[str], None] | None):
        self.fired = False
        self._live, self._say = live, say
        self._abort_after = live.limits.abort_after or math.inf
        self._doomed: list[psutil.Process] = []
        self._deadline = 0.0
        self._last_look_until = math.inf

    @property
    def is_under_way(self) -> bool:
        """The command may end and leave ranks or workers behind."""
        return time.monotonic() < self._deadline and any(map(is_alive, self._doomed))

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        return

    def tick(self, collector: Collector) -> None:
        live, overdue = self._live, self._live.stuck_for - self._abort_after
        if self.fired:
            if time.monotonic() > self._deadline:
                self._kill()
        elif live.ends_job:
            if self._last_look_until == math.inf:
                self._last_look_until = time.monotonic() + _LAST_LOOK_SECONDS
                live.watch.start(collector, quickly=True)
            elif not live.watch.busy or time.monotonic() > self._last_look_until:
                self._fire(collector)
        elif overdue > _EVIDENCE_SECONDS:
            self._fire(collector)
        elif overdue >= 0:
            if not live.watch.has_evidence or live.watch.age > overdue + _FRESH_SECONDS:
                live.watch.start(collector, quickly=True)
            elif not live.busy:
                self._fire(collector)

    def note_failure(self, collector: Collector) -> None:
        """The command has failed. If an abort was due, another node's has brought it down."""
        live = self._live
        if live.limits.abort_on and not self.fired:
            live.catch_up()
        if not self.fired and (live.ends_job or live.stuck_for >= self._abort_after):
            self._announce(collector)
            self.fired = True

    def close(self, collector: Collector, hurry: bool) -> None:
        self._kill()

    def _announce(self, collector: Collector) -> None:
        collector.flush(everything=True)
        if kind := self._live.ends_job:
            text = _("ending the job: the verdict is {kind} (--abort-on)", kind=kind)
        else:
            text = _(
                "ending the job: no progress for {seconds:g} s (--abort-after)",
                seconds=self._abort_after,
            )
        if self._say:
            self._say(
                _(
                    "{why}. The evidence is saved: pytracer analyze {path}",
                    why=text,
                    path=self._live.board.place,
                )
            )
        else:
            collector.warn(text)

    def _fire(self, collector: Collector) -> None:
        self._announce(collector)
        family = self._live.family
        recorders = family.recorders(collector)
        if family.root:
            self._doomed = family.members(recorders)
        else:
            # Jobs that share a directory share a detached collector, and some may not have asked.
            asked = {r.feed.pid for r in collector.recordings.values() if _has_asked(r)}
            recorders = [process for process in recorders if process.pid in asked]
            above = [p for own in recorders for p in family.launchers_of(own)]
            self._doomed = with_descendants(recorders)
            self._doomed += [p for p in above if initial_environment(p.pid).get(_SETTING)]
        self._live.note_abort()
        self.fired, self._deadline = True, time.monotonic() + _GRACE_SECONDS
        # A rank whose parent dies with it would otherwise seem to have vanished by itself.
        for process in self._doomed:
            ending = {"how": "signal", "code": signal.SIGTERM.value, "by": "collector"}
            collector.record(process.pid, "exit", ending)
        self._send(signal.SIGTERM)
        self._send(signal.SIGCONT)

    def _kill(self) -> None:
        if self._live.family.root and any(map(is_alive, self._doomed)):
            self._doomed = with_descendants(self._doomed)  # a script may have tried again
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        for process in dict.fromkeys(self._doomed):
            with contextlib.suppress(psutil.Error):
                if process.pid > 1:
                    process.send_signal(number)  # psutil checks that the pid was not reused


def _has_asked(recording: Recording) -> bool:
    described = (event.data for event in recording.file.events if event.name == "process")
    settings = [data.get("environment", {}) for data in described]
    return any(own.get(_SETTING) for own in (*settings, initial_environment(recording.feed.pid)))
