"""The header of a process that does not record, by the same rules as for one that does."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping

import psutil

from pytracer.trace.process import Header, Origin

# csrc/recorder/settings.cpp has the same list.
_RUN_VARIABLES = ("PYTRACER_RUN_ID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")


def run_id(environment: Mapping[str, str]) -> str:
    return next(filter(None, map(environment.get, _RUN_VARIABLES)), "")


def header_of(process: psutil.Process, origin: Origin, run: str) -> Header:
    # psutil's boot time is cut to the second, which could make a job overlap the one before it.
    since_boot = process.create_time() - psutil.boot_time()
    age = max(0, time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot)
    return Header(origin, os.uname().nodename, process.pid, time.time_ns() - int(age * 1e9), run)
