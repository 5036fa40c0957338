"""A job that is ended from outside has no culprit, however its ranks die."""

import os
import signal
import sys

import pytest

import pytracer
from pytracer.common.installation import library_path
from support.hangs import forked
from support.processes import PYTRACER, descendants, started, wait_until


@pytest.mark.parametrize(
    ("activation", "number", "rank_0"),
    [
        ("run", signal.SIGTERM, "exits"),
        ("run", signal.SIGTERM, "aborts"),
        ("run", signal.SIGINT, "dies"),
        ("run", signal.SIGKILL, "dies"),
        ("run", signal.SIGUSR1, "dies"),
        ("preload", signal.SIGTERM, "raises"),
        ("preload", signal.SIGKILL, "dies"),
    ],
)
def test_a_signal_to_all_accuses_nobody(native_hook, tmp_path, activation, number, rank_0):
    traces = tmp_path / "traces"
    env = {"SCRATCH": tmp_path, "PYTRACER_DIR": traces}
    command = forked("0,1,2", "healthy/until_stopped.py", rank_0)
    if activation == "run":
        command = [*PYTRACER, "run", "--", *command]
    else:
        env |= {"LD_PRELOAD": library_path(), "PYTRACER_PYTHON": sys.executable}

    with started(command, env, cwd=tmp_path) as job:
        wait_until(lambda: len([*tmp_path.glob("training-*"), *traces.glob("rank*")]) == 6)
        os.killpg(job.pid, number)
        job.wait()
        wait_until(lambda: not descendants(job), "the job and its collector to end")

    report = pytracer.analyze(traces)
    assert (report.exit_code != 1, report.verdict.culprits) == (True, ()), report
