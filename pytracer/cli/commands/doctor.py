"""Check that tracing works on this machine, and build the torch hook.

Exits 1 if jobs cannot be traced here. Run it when you build an image, so that no job has to wait
for the hook.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys

from pytracer.common.errors import PytracerError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", default=sys.executable, metavar="PATH", help="the job's Python, if not this one"
    )


def execute(args: argparse.Namespace) -> int:
    from pytracer.cli import say
    from pytracer.report.printable import printable

    try:
        import pytracer.collector.live.observers  # noqa: F401
        from pytracer.cli.checkup import run_checks
    except ImportError as error:
        print(f"{'FAILED':8}{'install':15}{error}; install pytracer again with pip")
        return 1
    if (python := shutil.which(args.python)) is None:
        raise PytracerError(f"{args.python}: no such program")
    failed = False
    for result in run_checks(os.path.abspath(python), say):
        print(printable(f"{result.state:8}{result.name:15}{result.text}"), flush=True)
        if result.fix:
            print(f"{'':23}{result.fix}")
        failed |= result.state == "FAILED"
    return int(failed)
