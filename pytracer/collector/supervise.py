"""`pytracer run`: starts the job and is its node's collector until it ends."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pytracer.collector.drainer import Drainer
from pytracer.collector.hook_build import HookBuild, HookBuildError, needs_build
from pytracer.collector.job import JobProcess, traced_environment
from pytracer.collector.job_torch import torch_of
from pytracer.collector.spool import Spool

Say = Callable[[str], None]


def run_job(command: Sequence[str], directory: Path, say: Say) -> int:
    """Returns the job's exit status, or minus its signal. Nothing else that fails ends the job."""
    if os.environ.get("PYTRACER_DISABLE", "") not in ("", "0"):
        return JobProcess(command, None).wait()
    key = f"run{os.getpid()}x{os.urandom(4).hex()}"
    try:
        environment = traced_environment(directory, key)
    except OSError as error:
        say(f"this job is not traced: {error}")
        return JobProcess(command, None).wait()
    warned = not _prepare_hook(command[0], say)
    drainer = Drainer(list(Spool.create(key)))
    try:
        job = JobProcess(command, environment)
        drainer.start()
        try:
            _collect(job, drainer, say, warned)
        except Exception as error:
            say(f"tracing stopped, but the job goes on: {error!r}")
        return job.wait()
    finally:
        drainer.stop()
        for spool in drainer.spools:
            _hand_over(spool)


def _prepare_hook(program: str, say: Say) -> bool:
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


def _collect(job: JobProcess, drainer: Drainer, say: Say, hook_failed: bool) -> None:
    # Imported late, so that the job starts at once.
    from pytracer.collector.collector import Collector, Observer
    from pytracer.collector.hook_builder import HookBuilder
    from pytracer.collector.leftovers import clear_leftovers

    observers: list[Observer] = [] if hook_failed else [HookBuilder()]
    collector = Collector(drainer, observers, say)
    clear_leftovers()
    while not _has_ended(job.pid):
        collector.tick()
    drainer.poll()
    returncode = job.wait()
    how = "signal" if returncode < 0 else "exit"
    collector.record(job.pid, "exit", {"how": how, "code": abs(returncode), "by": "parent"})
    collector.close(hurry=job.signalled)


def _has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True


def _hand_over(spool: Spool) -> None:
    """Ranks that outlive the command get a detached collector."""
    if not spool.remove_if_empty():
        with contextlib.suppress(OSError):
            subprocess.Popen(
                [sys.executable, "-m", "pytracer.collector", str(spool.path)],
                stdin=spool.lock,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
    spool.release()
