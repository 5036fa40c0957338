"""The `pytracer` command."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

import pytracer
from pytracer.cli import commands
from pytracer.errors import PytracerError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    if not hasattr(args, "execute"):
        parser.print_help(sys.stderr)
        return 2
    try:
        code = int(args.execute(args))
        if sys.stdout:  # None if it was closed
            sys.stdout.flush()
        return code
    except PytracerError as error:
        say(str(error))
        return int(getattr(error, "exit_code", 2))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def say(text: str) -> None:
    """pytracer's own words go to stderr. A closed stderr must not end a run."""
    from pytracer.report.printable import printable

    with contextlib.suppress(OSError):
        if sys.stderr:  # or `print` would write into the job's output
            print(f"pytracer: {printable(text)}", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pytracer", description="Finds the cause of a distributed training hang."
    )
    parser.add_argument("--version", action="version", version=f"pytracer {pytracer.__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    # Commands import numpy and pyarrow only when they execute, so this stays quick.
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(found.name, help=summary, description=module.__doc__)
        subparser.set_defaults(execute=module.execute)
        module.configure(subparser)
    return parser
