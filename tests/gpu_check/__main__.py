"""Checks pytracer on one GPU. Exits 1 if a check fails, 2 without a GPU."""

import argparse
import os
import shutil
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from gpu_check.checks import ALONE, SIDE_BY_SIDE, Bench
from pytracer.common.errors import PytracerError
from support.accelerator_jobs import Platform

_SHORTEST_CHECK, _LONGEST_CHECK = 15, 100  # seconds
_AT_ONCE = 4


def main():
    names = [*ALONE, *SIDE_BY_SIDE]
    parser = argparse.ArgumentParser("gpu-check", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(names)}; all by default")
    # --stand-ins is its earlier name.
    parser.add_argument("--simgpu", "--stand-ins", action="store_true", help="simulate the GPU")
    parser.add_argument("--seconds", type=int, default=460, help="the time limit")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(names):
        parser.error(f"there is no check {', '.join(sorted(unknown))}")
    deadline = time.monotonic() + args.seconds
    platform = simulated() if args.simgpu else real(parser)
    wanted = [name for name in names if name in (args.checks or names)]
    out = Path(os.environ.get("OUT") or tempfile.mkdtemp(dir="."))

    def run(name):
        began = time.monotonic()
        patience = min(deadline - began, _LONGEST_CHECK * (3 if args.simgpu else 1))
        try:
            assert patience > _SHORTEST_CHECK, "no time was left for it"
            bench = Bench(replace(platform, patience=patience), out.absolute() / "jobs" / name)
            passed, said = True, {**ALONE, **SIDE_BY_SIDE}[name](bench)
        except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
            passed, said = False, str(error) if isinstance(error, AssertionError) else repr(error)
        heading = f"{'ok' if passed else 'FAILED':8}{name} ({time.monotonic() - began:.0f} s)"
        print(f"{heading}\n{textwrap.indent(said, ' ' * 8)}")
        return passed

    passed = [run(name) for name in wanted if name in ALONE]
    with ThreadPoolExecutor(3 if args.simgpu else _AT_ONCE) as pool:
        passed += pool.map(run, (name for name in wanted if name in SIDE_BY_SIDE))
    if os.environ.get("OUT") and (out / "jobs").exists():
        shutil.make_archive(out / "jobs", "gztar", out, "jobs")  # one file is easier to fetch
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return 0 if all(passed) else 1


def simulated():
    from support.simgpu import simulated_platform

    print("On the simulated GPU. This says nothing of a real one, and its timings mean nothing.")
    return simulated_platform()


def real(parser):
    import torch

    from support.contest import build_hook

    if not torch.cuda.is_available():
        parser.exit(2, f"gpu-check: torch {torch.__version__} sees no GPU; nothing was checked\n")
    nccl = ".".join(map(str, torch.cuda.nccl.version()))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, NCCL {nccl}")
    try:
        build_hook()
    except PytracerError as error:
        print(f"Using the Python hook: {error}")
    return Platform("gpu")


raise SystemExit(main())
