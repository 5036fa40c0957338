"""Checks the NCCL shim and device timing on one GPU. Exits 1 if a check fails, 2 without a GPU."""

import argparse
import os
import sys
import textwrap
import time

import torch

from gpu_check.checks import CHECKS
from gpu_check.runner import Runner
from pytracer.errors import PytracerError
from support.contest import build_hook
from support.processes import JOBS

_SHORTEST_CHECK = 15  # seconds


def main():
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--stand-ins", action="store_true", help="use the stand-in libraries")
    parser.add_argument("--seconds", type=int, default=460, help="the time limit")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(CHECKS):
        parser.error(f"there is no check {', '.join(sorted(unknown))}")
    if args.stand_ins:
        os.environ["PYTHONPATH"] += f":{JOBS}"
        print("On stand-in libraries. This says nothing of a GPU, and its timings mean nothing.")
    elif torch.cuda.is_available():
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, NCCL {nccl}")
    else:
        parser.exit(2, f"gpu-check: torch {torch.__version__} sees no GPU; nothing was checked\n")
    runner = Runner(args.seconds, args.stand_ins)
    try:
        build_hook()
    except PytracerError as error:
        print(f"Using the Python hook: {error}")
    passed = [run(name, runner) for name in args.checks or CHECKS]
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return 0 if all(passed) else 1


def run(name, runner):
    began = time.monotonic()
    try:
        assert began + _SHORTEST_CHECK < runner.deadline, "no time was left for it"
        passed, said = True, CHECKS[name](runner)
    except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
        passed, said = False, str(error) if isinstance(error, AssertionError) else repr(error)
    print(f"{'ok' if passed else 'FAILED':8}{name} ({time.monotonic() - began:.0f} s)")
    print(textwrap.indent(said, " " * 8))
    return passed


sys.exit(main())
