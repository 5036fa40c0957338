"""Memory added to a rank, and whether it stays flat over ten million collectives."""

import json
import sys
import tempfile
from pathlib import Path

import pytracer
from support.contest import build_hook
from support.figures import show
from support.processes import JOBS, PYTRACER, run

EARLY, LATE = 200_000, 10_000_000


def resident_megabytes(prefix, buffer_size, *counts):
    job = [*prefix, sys.executable, JOBS / "capture/long_run.py", *counts]
    result = run(job, {"TORCH_FR_BUFFER_SIZE": buffer_size}, timeout=3600)
    assert result.returncode == 0 and "pytracer" not in result.stderr, result.stderr
    return json.loads(result.stdout)


def main():
    build_hook()
    (untraced,) = resident_megabytes([], 0, EARLY)
    (peer,) = resident_megabytes([], 2000, EARLY)
    with tempfile.TemporaryDirectory() as traces:
        early, late = resident_megabytes([*PYTRACER, "run", "--dir", traces, "--"], 0, EARLY, LATE)
        on_disk = max(path.stat().st_size for path in Path(traces).glob("*.arrow")) / 1e6
        assert pytracer.load(traces).collectives["seq"][-1].as_py() == LATE
    print(f"Resident memory of a rank after {EARLY:,} collectives, each on a new tensor")
    show("untraced", untraced, "MB")
    show("added by Flight Recorder", peer - untraced, "MB")
    show("added by pytracer, its ring included", early - untraced, "MB", at_most=16)
    show(f"growth by {LATE:,} collectives", late - early, "MB", at_most=1)
    show("its trace on disk then", on_disk, "MB", at_most=64)


if __name__ == "__main__":
    main()
