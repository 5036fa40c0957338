"""Run a command with tracing on.

Input, output, signals and the exit code pass through. pytracer's own words go to stderr.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from pytracer.errors import PytracerError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "pytracer run [options] -- COMMAND..."
    parser.add_argument("--dir", help="where traces go (default: PYTRACER_DIR, or traces)")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the job, such as torchrun ...")


def execute(args: argparse.Namespace) -> int:
    from pytracer.cli import say
    from pytracer.collector.job import exit_like
    from pytracer.collector.supervise import run_job

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise PytracerError("no command given; try: pytracer run -- torchrun ... train.py")
    directory = Path(args.dir or os.environ.get("PYTRACER_DIR") or "traces").absolute()
    return exit_like(run_job(command, directory, say))
