"""Times a verdict as a whole command, and checks it."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from pytracer.collector.live.analyst import Analyst
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event
from pytracer.trace.write import encode_batch
from support.figures import measure
from support.processes import PYTRACER, analysts_of

CULPRIT = 100


def question_about(directory):
    return {"paths": [str(directory)], "run": "", "since_ns": 0, "owners": []}


def analyze(directory, repeats, expected=("mismatch", [CULPRIT]), live=False):
    """The median run. With `live`, it is the child that `pytracer run` starts for a verdict."""
    command = [*PYTRACER, "analyze", "--json", directory]
    asked = json.dumps(question_about(directory)) if live else None
    if live:
        command = [sys.executable, "-m", "pytracer.collector.live.verdict"]
    os.sync()  # or the disk is still busy with writing them
    for path in Path(directory).glob("rank*"):  # into the page cache, as after a job
        path.read_bytes()
    runs = [measure(command, input=asked) for _ in range(repeats)]
    answer = json.loads(runs[0].output)
    verdict = answer.get("report", answer)["verdict"]
    assert (verdict["kind"], verdict["culprits"]) == expected, verdict
    return sorted(runs, key=lambda usage: usage.seconds)[repeats // 2]


def later_round(directory, repeats):
    """The median seconds of a live verdict after the first, and the megabytes held in between."""
    analyst, seconds = Analyst(), []
    first = analyst.verdict(question_about(directory), 600)
    alive = encode_batch(Calls.of(()), [Event("alive", time.time_ns(), {})])
    for _ in range(repeats):
        for path in Path(directory).glob("rank*"):
            with path.open("ab") as file:
                file.write(alive)
        time.sleep(1)  # rounds are seconds apart
        (child,) = analysts_of(os.getpid())
        held = child.memory_info().rss / 1e6
        began = time.perf_counter()
        answer = analyst.verdict(question_about(directory), 600)
        seconds.append(time.perf_counter() - began)
        assert answer["brief"] == first["brief"], answer
    analyst.dismiss()
    return statistics.median(seconds), held
