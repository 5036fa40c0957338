"""`pytracer run`: starts the job and is its node's collector until it ends."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pytracer.collector.drainer import Drainer
from pytracer.collector.hook.build import HookBuild, HookBuildError, needs_build
from pytracer.collector.hook.job_torch import torch_of
from pytracer.collector.job import JobProcess, given_environment, traced_environment
from pytracer.collector.options import Options
from pytracer.collector.spool import Spool
from pytracer.probe.background import in_background

if TYPE_CHECKING:
    from pytracer.collector.collector import Collector

Say = Callable[[str], None]

_ABORTED = 124  # as timeout(1)
_SAVE_SECONDS = 15  # for one round of writes
_VERDICT_SECONDS = 35
_UPLOAD_SECONDS = 35
_LEAST_PATIENCE_SECONDS = 3


def run_job(command: Sequence[str], directory: Path, options: Options, say: Say) -> int:
    """Returns the job's exit status, or minus its signal. Nothing else that fails ends the job."""
    if os.environ.get("PYTRACER_DISABLE", "") not in ("", "0"):
        return _run_untraced(command)
    key = f"run{os.getpid()}x{os.urandom(4).hex()}"
    try:
        directory = directory.absolute()  # fails if the working directory is gone
        environment = traced_environment(directory, key) | options.as_environment()
    except OSError as error:
        say(f"this job is not traced: {error}")
        return _run_untraced(command)
    warned = not prepare_hook(command[0], say)
    drainer = Drainer(list(Spool.create(key)))
    try:
        with JobProcess(command, environment) as job:
            job.signals.on_request_to_end = partial(_note_request_to_end, drainer)
            drainer.start()
            collection = _Collection(job, command, directory, key, say)
            # A file server that is away blocks that thread. This one must still see the job end.
            outcome = in_background(lambda: collection.run(drainer, options, warned))
            job.await_end()
            collection.await_end(outcome)
            return _ABORTED if collection.aborted else job.wait()
    finally:
        drainer.stop()
        for spool in drainer.spools:
            spool.remove_strays()
            spool.hand_over()


def _run_untraced(command: Sequence[str]) -> int:
    with JobProcess(command, given_environment()) as job:
        return job.wait()


def _note_request_to_end(drainer: Drainer, number: int) -> None:
    """However the ranks now die, it is no fault of theirs."""
    now = time.time_ns()
    with drainer.lock:
        for feed in drainer.feeds.values():
            feed.add("asked_to_end", now, {"signal": number})


def prepare_hook(program: str, say: Say) -> bool:
    torch_dir = torch_of(program)
    if torch_dir is None or not needs_build(torch_dir):
        return True
    try:
        build = HookBuild(torch_dir)
        say("building the hook for this torch; that happens once, and takes about half a minute")
        build.finish()
    except HookBuildError as error:
        say(f"using the slower Python hook: {error}")
        return False
    return True


class _Collection:
    def __init__(
        self, job: JobProcess, command: Sequence[str], directory: Path, key: str, say: Say
    ):
        self.aborted, self._key = False, key
        self._job, self._command, self._directory, self._say = job, command, directory, say
        self._deadline = math.inf  # of the step that it is in
        self._collector: Collector | None = None

    def run(self, drainer: Drainer, options: Options, hook_failed: bool) -> None:
        try:
            self._collect(drainer, options, hook_failed)
        except Exception as error:
            self._say(f"tracing stopped, but the job goes on: {error!r}")

    def await_end(self, outcome: Future[None]) -> None:
        """Once the job has ended, waits only for as long as the directory answers."""
        not_before = time.monotonic() + _LEAST_PATIENCE_SECONDS
        while wait([outcome], timeout=0.1).not_done:
            if time.monotonic() > max(self._deadline, not_before):
                if not (self._collector and self._collector.warned_of_delay):
                    self._say(
                        f"gave up waiting for {self._directory}, so the traces are incomplete "
                        "until that directory answers"
                    )
                return

    def _collect(self, drainer: Drainer, options: Options, hook_failed: bool) -> None:
        # Imported late, so that the job starts at once.
        from pytracer.collector.collector import Collector, Observer
        from pytracer.collector.hook.builder import HookBuilder
        from pytracer.collector.leftovers import clear_leftovers
        from pytracer.collector.live.family import Family
        from pytracer.collector.live.observers import Watchers

        job, say = self._job, self._say
        watchers = Watchers(Family(self._directory, job.pid, self._key), options, say)
        live, abort = watchers.live, watchers.abort
        builders: list[Observer] = [] if hook_failed else [HookBuilder()]
        collector = Collector(drainer, [*builders, *watchers.all], say)
        self._collector = collector
        leftovers = in_background(clear_leftovers)  # their directory may be one that blocks
        while not job.has_ended() or abort.is_under_way:
            self._allow(_SAVE_SECONDS)
            collector.tick()
            self.aborted = abort.fired
        self._allow(_SAVE_SECONDS)
        drainer.poll()
        returncode = job.wait()
        if returncode and not job.signals.asked_to_end:
            abort.note_failure(collector)
            self.aborted = abort.fired
        live.failed = returncode != 0 and (live.pulse.beats > 0 or live.watch.rounds > 0)
        live.family.note_exit(collector, self._command, returncode)
        collector.flush(everything=True)
        self._allow(_VERDICT_SECONDS + _UPLOAD_SECONDS * bool(options.upload))
        collector.close(hurry=job.signals.asked_to_end)
        self._allow(_SAVE_SECONDS)
        wait([leftovers], timeout=_LEAST_PATIENCE_SECONDS)

    def _allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
