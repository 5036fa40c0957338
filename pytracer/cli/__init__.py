"""The `pytracer` command."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Sequence

import pytracer
from pytracer.cli import commands
from pytracer.common.errors import PytracerError
from pytracer.common.language import LOCALES, SETTING, language_named

_WITHOUT_VERDICTS = ("env", "doctor")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser(sys.argv[1:] if arguments is None else arguments)
    args = parser.parse_args(arguments)
    if not hasattr(args, "execute"):
        parser.print_help(sys.stderr)
        return 2
    try:
        if hasattr(args, "lang"):
            _choose_language(args.lang)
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


def _choose_language(given: str | None) -> None:
    """Through the environment, so that the processes that word live verdicts hear of it."""
    text = os.environ.get(SETTING, "") if given is None else given
    if language_named(text) not in LOCALES:
        source = SETTING if given is None else "--lang"
        raise PytracerError(f"{source} must be {' or '.join(LOCALES)}, not {text!r}")
    if given is not None:
        os.environ[SETTING] = language_named(given)


def _parser(arguments: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pytracer", description="Finds the cause of a distributed training hang."
    )
    parser.add_argument("--version", action="version", version=f"pytracer {pytracer.__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND")
    files = os.listdir(os.path.dirname(commands.__file__))  # pkgutil would load `inspect`
    names = sorted(file[:-3] for file in files if file.endswith(".py") and file[0].isalpha())
    # Commands import numpy and pyarrow only when they execute, so this stays quick.
    for name in [name for name in arguments[:1] if name in names] or names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__)
        subparser.set_defaults(execute=module.execute)
        module.configure(subparser)
        if name not in _WITHOUT_VERDICTS:
            meaning = f"the language of verdicts (default: {SETTING}, or en)"
            subparser.add_argument("--lang", metavar="|".join(LOCALES), help=meaning)
    return parser
