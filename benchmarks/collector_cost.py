"""CPU of `pytracer run`, live verdicts included, for 8 ranks at 1,000 collectives a second each."""

import subprocess
import sys
import tempfile
import time

import psutil

import pytracer
from support.figures import show
from support.processes import JOBS, PYTRACER, started

RANKS = 8
START_UP, MEASURED = 10, 60  # seconds


def cpu_seconds(collector, job):
    """Helpers that have ended are in the collector's `children_*` times."""
    ranks = {job, *job.children(recursive=True)}
    own = [collector, *(p for p in collector.children(recursive=True) if p not in ranks)]
    return sum(sum(process.cpu_times()[:4]) for process in own)


def main():
    seconds = START_UP + MEASURED + 5
    with tempfile.TemporaryDirectory() as traces:
        job = [sys.executable, JOBS / "capture/steady_rate.py", RANKS, seconds]
        command = [*PYTRACER, "run", "--dir", traces, "--", *job]
        with started(command, stdout=subprocess.PIPE) as run:
            processes = psutil.Process(run.pid), psutil.Process(int(run.stdout.readline()))
            time.sleep(START_UP)
            before = cpu_seconds(*processes)
            time.sleep(MEASURED)
            share = 100 * (cpu_seconds(*processes) - before) / MEASURED
            megabytes = processes[0].memory_info().rss / 1e6
            assert run.wait(120) == 0
        assert pytracer.load(traces).collectives.num_rows == RANKS * 1000 * seconds
    print(f"Collector, {RANKS} ranks at 1,000 collectives a second each, over {MEASURED} s")
    show("share of one core", share, "%", at_most=2)
    show("resident memory, with the rings", megabytes, "MB")


if __name__ == "__main__":
    main()
