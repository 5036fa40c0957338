"""Run a command with tracing on.

Input, output, signals and the exit code pass through. pytracer's own words go to stderr.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from pytracer.common.errors import PytracerError

_ACTIONS = (
    ("--abort-on", "KIND,...", "end the job, with status 124, at a verdict of these kinds"),
    ("--on-verdict", "SHELL_COMMAND", "run this with each verdict's JSON report on its input"),
    ("--metrics-file", "FILE", "keep a Prometheus text file current"),
    ("--upload", "URL", "meet the other nodes and save the traces at s3://bucket/prefix"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "pytracer run [options] -- COMMAND..."
    parser.add_argument("--dir", help="where traces go (default: PYTRACER_DIR, or traces)")
    parser.add_argument(
        "--stall-after",
        metavar="SECONDS",
        help="diagnose the job after this long without progress "
        "(default: PYTRACER_STALL_AFTER, or 30)",
    )
    parser.add_argument(
        "--abort-after",
        metavar="SECONDS",
        help="end the job, with status 124, after this long without progress "
        "(default: PYTRACER_ABORT_AFTER, or never)",
    )
    for flag, value, meaning in _ACTIONS:
        twin = "PYTRACER_" + flag[2:].upper().replace("-", "_")
        parser.add_argument(flag, metavar=value, help=f"{meaning} (default: {twin})")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the job, such as torchrun ...")


def execute(args: argparse.Namespace) -> int:
    from pytracer.cli import say
    from pytracer.collector.job import exit_like
    from pytracer.collector.live.limits import Limits
    from pytracer.collector.options import Options
    from pytracer.collector.supervise import run_job

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PytracerError("no command given; try: pytracer run -- torchrun ... train.py")
    limits = Limits.given(args.stall_after, args.abort_after, args.abort_on)
    options = Options.given(limits, args.on_verdict, args.metrics_file, args.upload)
    directory = Path(args.dir or os.environ.get("PYTRACER_DIR") or "traces")
    return exit_like(run_job(command, directory, options, say))
