"""Host time added to one NCCL or HCCL call of a C program, on stand-ins that return at once."""

import statistics
import sys
import tempfile
from pathlib import Path

import pytracer
from pytracer.common.installation import library_path
from support.figures import show
from support.processes import run
from support.stand_ins import c_program, stand_in_environment, stand_ins

TURNS, CALLS = 3, 100 * 2000  # as in call_cost.c


def nanoseconds(program, library, preload):
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"STAND_IN_INSTANT": 1, "PYTRACER_PYTHON": sys.executable, "LD_PRELOAD": preload}
        settings["PYTRACER_DEVICE_TIMING"] = 0  # nccl_cost has the marks
        result = run([program, library], {**stand_in_environment(scratch), **settings}, cwd=scratch)
        assert result.returncode == 0, result.stderr
        if preload:  # a tracer that had stopped would look cheap
            assert pytracer.load(Path(scratch, "traces")).ranks[0].calls()["seq"].max() == CALLS
    return [float(line) for line in result.stdout.split()]


def main():
    print(f"CPU per all_reduce, median of {TURNS} runs of 100 batches of 2000 calls")
    with tempfile.TemporaryDirectory() as scratch:
        program = c_program("call_cost", Path(scratch, "program"), "-O2", linked_to=stand_ins())
        for library in ("nccl", "hccl"):
            plain, traced = (
                statistics.median(
                    time for _ in range(TURNS) for time in nanoseconds(program, library, preload)
                )
                for preload in ("", library_path())
            )
            show(f"added by the {library.upper()} shim", traced - plain, "ns", at_most=300)


if __name__ == "__main__":
    main()
