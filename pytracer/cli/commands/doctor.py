"""Check that tracing works on this machine, and build the torch hook.

Exits 1 if jobs cannot be traced here. Run it when you build an image, so that no job has to wait
for the hook. With --cluster, started once on each node, it checks instead that a job could run
there, and exits 1 for what failed or is certain to.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import sys
from collections.abc import Iterator

from pytracer.common.checks import Result
from pytracer.common.errors import PytracerError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "pytracer doctor [options] [--cluster [-- COMMAND...]]"
    parser.add_argument("--python", metavar="PATH", help="the job's Python, if not this one")
    parser.add_argument("--cluster", action="store_true", help="check the nodes of a job")
    parser.add_argument(
        "--wait", type=_seconds, default=45, metavar="SECONDS", help="for the nodes (default: 45)"
    )
    parser.add_argument(
        "--deadline",
        type=_seconds,
        metavar="SECONDS",
        help="for each collective (default: 45, or 10 without devices)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the job, which is not started")


def execute(args: argparse.Namespace) -> int:
    from pytracer.report.printable import printable

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if command and not args.cluster:
        raise PytracerError("a job's command goes with --cluster")
    failed, width = False, 13 if args.cluster else 8
    for result in _of_cluster(args, command) if args.cluster else _of_tracing(args):
        print(printable(f"{result.state:{width}}{result.name:15}{result.text}"), flush=True)
        if result.fix:
            print(printable(f"{'':{width + 15}}{result.fix}"), flush=True)
        failed |= result.state == "FAILED"
    return int(failed)


def _of_tracing(args: argparse.Namespace) -> Iterator[Result]:
    from pytracer.cli import say

    try:
        import pytracer.collector.live.observers  # noqa: F401
        from pytracer.cli.checkup import run_checks
    except ImportError as error:
        return iter([Result("install", "FAILED", f"{error}; install pytracer again with pip")])
    return run_checks(_program(args.python or sys.executable), say)


def _of_cluster(args: argparse.Namespace, command: list[str]) -> Iterator[Result]:
    from pytracer.cluster.master import Patience
    from pytracer.cluster.node import check_cluster
    from pytracer.collector.hook.job_torch import python_of

    python = args.python or next(filter(None, map(python_of, command[:1])), sys.executable)
    return check_cluster(command, _program(python), Patience(args.wait, args.deadline))


def _program(name: str) -> str:
    if (path := shutil.which(name)) is None:
        raise PytracerError(f"{name}: no such program")
    return os.path.abspath(path)


def _seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)
