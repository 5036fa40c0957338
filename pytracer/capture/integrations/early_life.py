"""Records a process that was started as a rank, so that it is seen if it never becomes one."""

from __future__ import annotations

import os
import sys
from typing import Any

from pytracer.capture import endings
from pytracer.capture.introduction import introduce
from pytracer.capture.process_facts import describe_process, initial_environment
from pytracer.capture.stack_signals import answer_requests_of_run
from pytracer.launchers import assigned_rank, is_launcher, is_python


def install(torch: Any) -> None:
    answer_requests_of_run()
    if _started_as_rank():
        introduce()
        endings.watch()


def _started_as_rank() -> bool:
    assigned = assigned_rank(os.environ)
    if assigned is None or assigned[1] < 2 or is_launcher(sys.orig_argv):
        return False
    if "--multiprocessing-fork" in sys.orig_argv:
        return False
    # Workers and compilers inherit their rank's variables.
    parent = describe_process(os.getppid())["command"]
    inherited = assigned_rank(initial_environment(os.getppid())) == assigned
    return not (inherited and is_python(parent) and not is_launcher(parent))
