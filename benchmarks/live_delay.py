"""How soon `pytracer run` prints a verdict, for real gloo ranks."""

import tempfile
from pathlib import Path

from support.figures import show
from support.hangs import forked, running

RANKS = "0,1,2,3,4,5,6,7"
STALL_AFTER = 10
REPEATS = 3


def delay(script, marker, phrase, stall_after):
    """Seconds from when the culprit touches `marker` until `phrase` is printed."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        command, env = forked(RANKS, script, 1), {"SCRATCH": scratch}
        with running(command, scratch / "traces", "--stall-after", stall_after, env=env) as job:
            return job.wait_for(phrase) - (scratch / marker).stat().st_mtime


def main():
    print(f"Live verdicts for 8 ranks, the slowest of {REPEATS} runs")
    mismatch = "stalls/silent_mismatch.py", "planted", "MISMATCH: rank 1", 600
    show("mismatch, after the call", max(delay(*mismatch) for _ in range(REPEATS)), "s", at_most=5)
    for name, script in (("rank", "faults/sleeps.py"), ("worker of 16", "stalls/data_loader.py")):
        stall = script, "at-fault-1", "HOST STALL: rank 1", STALL_AFTER
        slowest = max(delay(*stall) for _ in range(REPEATS)) - STALL_AFTER
        show(f"stalled {name}, after the threshold", slowest, "s", at_most=5)


if __name__ == "__main__":
    main()
