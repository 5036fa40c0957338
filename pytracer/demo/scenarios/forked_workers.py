"""Preprocessing hangs whenever it uses more than one worker.

The batch script binds OpenMP threads, and rank 0 forks its workers after it has used OpenMP.
"""

from __future__ import annotations

from pytracer.demo.stage import Node, Stage

KIND = "host_stall"
NEEDS = ("torch",)


def play(stage: Stage) -> None:
    batch_script = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "spread", "OMP_PLACES": "threads"}
    stage.run(Node(stage.torchrun("preprocess.py", ranks=2), batch_script))
