"""The page for 1,024 ranks of 2,000 collectives: time to write, size, and time to first draw."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pytracer.trace.calls import Calls
from pytracer.trace.process import Process
from pytracer.trace.read import read_file
from pytracer.trace.schema import ROW_NAMES
from pytracer.trace.write import write_process
from support.browser import chromium, opened
from support.large_job import write_large_job

RANKS, COLLECTIVES, CULPRIT = 1024, 2000, 700


def add_jitter(directory):
    """Equal times on all ranks would compress far better than real ones."""
    random = np.random.default_rng(0)
    for path in list(directory.iterdir()):
        process = read_file(path).process
        calls = process.calls()
        columns = {name: calls[name] for name in ROW_NAMES}
        early, late = random.integers(0, 2_000_000, (2, len(calls)))
        for name in ("issued_ns", "returned_ns", "wait_began_ns"):
            columns[name] = columns[name] - early
        for name in ("done_ns", "wait_ended_ns"):
            columns[name] = np.where(columns[name] > 0, columns[name] + late, 0)
        write_process(path, Process("", process.header, process.events, Calls(columns)))


def measure(directory):
    traces, page = directory / "traces", directory / "page.html"
    write_large_job(traces, RANKS, COLLECTIVES, CULPRIT, several_groups=True)
    add_jitter(traces)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pytracer", "view", traces, "-o", page], check=True)
    written = time.perf_counter() - began
    with chromium() as browser, opened(browser, page) as drawn:
        assert f"rank {CULPRIT}" in drawn.inner_text("#timeline .label.named")
        first_drawn = int(drawn.get_attribute("body", "data-drawn")) / 1000
    return written, page.stat().st_size / 1e6, first_drawn


def main():
    with tempfile.TemporaryDirectory() as directory:
        figures = measure(Path(directory))
    print(f"{RANKS:,} ranks x {COLLECTIVES:,} collectives, in three kinds of group")
    targets = (("written", 10, "s"), ("size", 15, "MB"), ("all views drawn", 3, "s"))
    for figure, (name, target, unit) in zip(figures, targets, strict=True):
        outcome = "met" if figure < target else "MISSED"
        print(f"  {name:16} {figure:6.2f} {unit:2}   target: under {target} {unit}, {outcome}")


if __name__ == "__main__":
    main()
