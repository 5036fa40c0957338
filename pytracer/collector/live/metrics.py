"""`--metrics-file`: this node's state in Prometheus's text format, for node_exporter."""

from __future__ import annotations

import time
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from pytracer.collector.collector import Collector, Recording
from pytracer.collector.live.follow import Live
from pytracer.probe.background import in_background
from pytracer.report.printable import printable
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event
from pytracer.trace.vocabulary import Op

_EVERY_SECONDS = 2


class Metrics:
    def __init__(self, path: Path, live: Live):
        self._path, self._live = path, live
        self._step = 0
        self._due = 0.0
        self._writing: Future[None] | None = None

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        if len(calls) and len(steps := calls["seq"][calls["op"] == Op.STEP]):
            self._step = int(steps[-1])

    def tick(self, collector: Collector) -> None:
        if time.monotonic() >= self._due and (not self._writing or self._writing.done()):
            self._write(collector, running=True)

    def close(self, collector: Collector, hurry: bool) -> None:
        if wait(filter(None, [self._writing]), _EVERY_SECONDS).not_done:
            return
        wait([self._write(collector, running=False)], _EVERY_SECONDS)

    def _write(self, collector: Collector, running: bool) -> Future[None]:
        self._due = time.monotonic() + _EVERY_SECONDS
        registry = self._registry(collector, running)
        self._writing = in_background(partial(self._save, collector, registry))
        return self._writing

    def _save(self, collector: Collector, registry: CollectorRegistry) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_to_textfile(str(self._path), registry)
        except OSError as error:
            collector.warn(f"cannot write metrics to {self._path}: {error.strerror}")

    def _registry(self, collector: Collector, running: bool) -> CollectorRegistry:
        live, registry = self._live, CollectorRegistry()
        # node_exporter refuses a series that two files hold, so each names its job.
        run = {"run": printable(live.family.run or str(live.family.directory))}

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"pytracer_{name}", meaning, [*run, *labels], registry=registry)

        quiet = gauge("seconds_since_progress", "Time since any rank of the job made progress.")
        quiet.labels(**run).set(live.stalled_for if running else 0)
        gauge("running", "1 until the job has ended.").labels(**run).set(running)
        gauge("step", "The last step that a rank here finished.").labels(**run).set(self._step)
        waiting = gauge("rank_waiting_seconds", "Age of a rank's oldest unfinished call.", "rank")
        for recording in collector.recordings.values() if running else ():
            if recording.file.rank is not None:
                waiting.labels(**run, rank=recording.file.rank).set(live.pulse.waited(recording))
        standing = live.verdict or {"kind": "healthy", "confidence": "likely", "culprits": ""}
        gauge("verdict", "The verdict that stands.", *standing).labels(**run, **standing).set(1)
        return registry
