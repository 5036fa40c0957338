"""A rank or launcher describes itself, once, when it begins to record."""

from __future__ import annotations

import os
import sys
from functools import cache

from pytracer.capture import endings, native
from pytracer.capture.harmless import harmless
from pytracer.capture.process_facts import (
    command_of,
    describe_process,
    initial_environment,
    mapped_files,
)
from pytracer.capture.stack_signals import answer_stack_requests
from pytracer.common.launchers import assigned_rank, is_launcher, is_python


@harmless
def introduce() -> None:
    _introduce(os.getpid(), os.environ.get("RANK"), "torch" in sys.modules)


@harmless
def introduce_if_launched() -> None:
    """Records a process that was started as a rank, so that it is seen if it never becomes one."""
    assigned = assigned_rank(os.environ)
    if assigned is None or assigned[1] < 2 or is_launcher(sys.orig_argv):
        return
    parent = command_of(os.getppid())
    # Workers and compilers inherit their rank's variables, and so does every tool in a pod.
    inherited = is_python(parent) and assigned_rank(initial_environment(os.getppid())) == assigned
    trains = "torch" in sys.modules and not inherited
    is_helper = any("from multiprocessing" in word for word in sys.orig_argv[1:4])
    if (is_launcher(parent) or trains) and not is_helper:
        introduce()
        endings.watch()


@cache
def _introduce(pid: int, rank: str | None, has_torch: bool) -> None:
    """Again once it has loaded its libraries, or has made itself a rank."""
    native.event("process", **describe_process(pid, os.environ))
    for ring in mapped_files(pid):
        if ring.endswith(".ring") and os.path.basename(ring).startswith(f"{pid}-"):
            answer_stack_requests(os.path.dirname(ring))
