"""Times a verdict as a whole command, and checks it."""

import json
import os
import sys
from pathlib import Path

from support.figures import measure
from support.processes import PYTRACER

CULPRIT = 100


def analyze(directory, repeats, expected=("mismatch", [CULPRIT]), live=False):
    """The median run. With `live`, it is the child that `pytracer run` starts for a verdict."""
    command = [*PYTRACER, "analyze", "--json", directory]
    if live:
        command = [sys.executable, "-m", "pytracer.collector.live.verdict", "", 0, "", directory]
    os.sync()  # or the disk is still busy with writing them
    for path in Path(directory).glob("rank*"):  # into the page cache, as after a job
        path.read_bytes()
    runs = [measure(command) for _ in range(repeats)]
    answer = json.loads(runs[0].output)
    verdict = answer.get("report", answer)["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == expected, verdict
    return sorted(runs, key=lambda usage: usage.seconds)[repeats // 2]
