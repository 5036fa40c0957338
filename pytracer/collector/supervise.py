"""`pytracer run`: starts the job and is its node's collector until it ends."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pytracer.collector.drainer import Drainer
from pytracer.collector.hook_build import HookBuild, HookBuildError, needs_build
from pytracer.collector.job import JobProcess, traced_environment
from pytracer.collector.job_torch import torch_of
from pytracer.collector.limits import Limits
from pytracer.collector.spool import Spool

Say = Callable[[str], None]

_ABORTED = 124  # as timeout(1)


def run_job(command: Sequence[str], directory: Path, limits: Limits, say: Say) -> int:
    """Returns the job's exit status, or minus its signal. Nothing else that fails ends the job."""
    if os.environ.get("PYTRACER_DISABLE", "") not in ("", "0"):
        return JobProcess(command, None).wait()
    key = f"run{os.getpid()}x{os.urandom(4).hex()}"
    try:
        environment = traced_environment(directory, key) | limits.as_environment()
    except OSError as error:
        say(f"this job is not traced: {error}")
        return JobProcess(command, None).wait()
    warned = not prepare_hook(command[0], say)
    drainer = Drainer(list(Spool.create(key)))
    try:
        job = JobProcess(command, environment)
        drainer.start()
        try:
            if _collect(job, drainer, directory, limits, say, warned):
                return _ABORTED
        except Exception as error:
            say(f"tracing stopped, but the job goes on: {error!r}")
        return job.wait()
    finally:
        drainer.stop()
        for spool in drainer.spools:
            spool.remove_strays()
            spool.hand_over()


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


def _collect(
    job: JobProcess, drainer: Drainer, directory: Path, limits: Limits, say: Say, hook_failed: bool
) -> bool:
    """Returns whether it ended the job."""
    # Imported late, so that the job starts at once.
    from pytracer.collector.abort import Abort
    from pytracer.collector.collector import Collector, Observer
    from pytracer.collector.family import Family
    from pytracer.collector.hook_builder import HookBuilder
    from pytracer.collector.leftovers import clear_leftovers
    from pytracer.collector.live import Live

    live = Live(Family(directory, job.pid), limits, say)
    abort = Abort(live, say)
    builders: list[Observer] = [] if hook_failed else [HookBuilder()]
    collector = Collector(drainer, [*builders, *live.observers(), abort], say)
    clear_leftovers()
    while not _has_ended(job.pid) or abort.is_under_way:
        collector.tick()
    drainer.poll()
    returncode = job.wait()
    live.failed = returncode != 0
    live.family.note_exit(collector, job.pid, returncode)
    collector.close(hurry=job.signalled)
    return abort.fired


def _has_ended(pid: int) -> bool:
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        return True
