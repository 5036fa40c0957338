"""Keeps traces for the processes of a job that have no ring: launchers, submitters, workers."""

from __future__ import annotations

import contextlib
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from pytracer.capture.process_facts import describe_process, initial_environment
from pytracer.collector.collector import Collector, Recording
from pytracer.collector.identity import header_of, run_id
from pytracer.collector.trace_file import TraceFile
from pytracer.common.launchers import is_launcher
from pytracer.common.redaction import redact_command
from pytracer.probe.family_tree import living, with_descendants
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

_MOST_ENDED_FILES = 512  # a long job that stalls often starts new workers each time
_LOOK_EVERY_SECONDS = 1


class Family:
    def __init__(self, directory: Path | None = None, root: int | None = None, key: str = ""):
        """`root` is the command that `pytracer run` started, and `key` what marks its processes."""
        # A collector also inherits the key of a `run` further up, as in front of srun.
        self.owners = sorted({key, os.environ.get("PYTRACER_SPOOL", "")} - {""})
        self.directory, self.root = directory, root
        self.run = run_id(os.environ)
        self._command = living([root] if root else [])
        self._files: dict[int, tuple[psutil.Process, TraceFile]] = {}
        self._unrecorded = self._new_file(root) if root else None  # until something records
        self._ended_files: deque[TraceFile] = deque()
        self._known: set[Recording] = set()
        self._newcomers: list[int] = []
        self._described: dict[int, Mapping[str, Any]] = {}
        self._looked = time.monotonic()
        self._ranks: dict[int, int] = {}  # by pid

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        if recording.feed.finished:
            self._known.discard(recording)
            self._described.pop(recording.feed.pid, None)
        elif recording not in self._known:
            self._known.add(recording)
            self._newcomers.append(recording.feed.pid)
        self._unrecorded = None
        self.directory = self.directory or recording.file.directory
        self.run = recording.file.header.run
        self._forget(recording.feed.pid)

    def tick(self, collector: Collector) -> None:
        newcomers, self._newcomers = self._newcomers, []
        for process in living(newcomers):
            for own in (process, *self.launchers_of(process)):
                if own.pid not in self._described:
                    self.describe(collector, own.pid, describe_process(own.pid))
        self._introduce_ranks(collector)
        if time.monotonic() - self._looked > _LOOK_EVERY_SECONDS:
            self._looked = time.monotonic()
            for pid, (process, _) in list(self._files.items()):
                if pid != self.root and not process.is_running():
                    self._bury(collector, pid)

    def close(self, collector: Collector, hurry: bool) -> None:
        return

    def recorders(self, collector: Collector) -> list[psutil.Process]:
        feeds = [recording.feed for recording in collector.recordings.values()]
        return living(feed.pid for feed in feeds if feed.alive and feed.is_running())

    def members(self, recorders: Sequence[psutil.Process]) -> list[psutil.Process]:
        """Those that record, then the rest, nearest first. Safe to call from any thread."""
        # A launcher that `run` did not start may have children that belong to other jobs.
        above = [launcher for process in recorders for launcher in self.launchers_of(process)]
        return list(dict.fromkeys([*with_descendants([*recorders, *self._command]), *above]))

    def launchers_of(self, process: psutil.Process) -> list[psutil.Process]:
        """Under `run`, everything between it and the process. Otherwise the nearest launcher."""
        with contextlib.suppress(psutil.Error):
            parents: list[psutil.Process] = process.parents()
            if not self.root:
                return [parent for parent in parents[:1] if is_launcher(parent.cmdline())]
            if self._command and self._command[0] in parents:
                return parents[: parents.index(self._command[0]) + 1]
        return []

    def describe(self, collector: Collector, pid: int, facts: Mapping[str, Any]) -> None:
        own = (r.file.events for r in collector.recordings.values() if r.feed.pid == pid)
        if any(e.name == "process" and "command" in e.data for events in own for e in events):
            # It has described itself better, but may since have been moved or loaded more.
            facts = {key: facts[key] for key in ("affinity", "versions", "parent") if key in facts}
        facts = {key: value for key, value in facts.items() if value}
        if self._described.get(pid) != facts:
            self._described[pid] = facts
            self.record(collector, pid, "process", {**facts, "cpus": self._cpus()})

    def record(self, collector: Collector, pid: int, name: str, data: Mapping[str, Any]) -> None:
        """Adds an event to any process's trace."""
        if collector.record(pid, name, data):
            return
        if pid not in self._files and (opened := self._new_file(pid)):
            self._files[pid] = opened
        if pid in self._files:
            file = self._files[pid][1]
            try:
                file.append(None, [Event(name, time.time_ns(), data)])
            except OSError as error:
                collector.warn(f"cannot write traces to {file.directory}: {error.strerror}")

    def note_exit(self, collector: Collector, command: Sequence[str], returncode: int) -> None:
        """Of the command. One that fails before anything records still leaves a trace."""
        pid = self.root or 0
        report = {"how": "signal" if returncode < 0 else "exit", "code": abs(returncode)}
        if collector.record(pid, "exit", {**report, "by": "parent"}):
            return
        if returncode and self._unrecorded and pid not in self._files:
            self._files[pid] = self._unrecorded
            self.record(collector, pid, "process", {"command": redact_command(command)})
        if pid in self._files:
            self.record(collector, pid, "exit", {**report, "by": "parent"})

    def _introduce_ranks(self, collector: Collector) -> None:
        """So that a file that gets lost is not taken for a rank that never came."""
        recordings = collector.recordings.values()
        ranks = {r.feed.pid: r.file.rank for r in recordings if r.file.rank is not None}
        if len(ranks) > 1 and ranks.keys() - self._ranks.keys():
            for pid in ranks:
                collector.record(pid, "neighbours", {"ranks": sorted(set(ranks.values()))})
        self._ranks = ranks

    def _new_file(self, pid: int) -> tuple[psutil.Process, TraceFile] | None:
        if self.directory is None:
            return None
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            run = run_id(initial_environment(pid)) or self.run
            return process, TraceFile(self.directory, header_of(process, "trace", run))
        return None

    def _bury(self, collector: Collector, pid: int) -> None:
        self.record(collector, pid, "exit", {"how": "vanished", "by": "collector"})
        self._described.pop(pid, None)
        self._ended_files.append(self._files.pop(pid)[1])
        if len(self._ended_files) > _MOST_ENDED_FILES:
            _remove(self._ended_files.popleft())

    def _forget(self, pid: int) -> None:
        """It records now, so it has a better trace."""
        if pid in self._files:
            self._described.pop(pid, None)
            _remove(self._files.pop(pid)[1])

    def _cpus(self) -> int:
        """A detached collector inherits the binding of the rank that started it."""
        return len(os.sched_getaffinity(0 if self.root else 1))


def _remove(file: TraceFile) -> None:
    with contextlib.suppress(OSError):
        if file.path:
            file.path.unlink()
