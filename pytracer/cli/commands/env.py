"""Print the settings that trace a job without `pytracer run`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys

from pytracer.common.errors import PytracerError
from pytracer.common.installation import library_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preload-path", action="store_true", help="print only the library's path")


def execute(args: argparse.Namespace) -> int:
    try:
        library = library_path()
    except OSError as error:
        raise PytracerError(str(error)) from None
    if args.preload_path:
        print(library)
        return 0
    preloaded = [path for path in os.environ.get("LD_PRELOAD", "").split(":") if path]
    settings = {
        "LD_PRELOAD": ":".join(dict.fromkeys([*preloaded, library])),
        "PYTRACER_DIR": os.path.abspath(os.environ.get("PYTRACER_DIR") or "traces"),
        "PYTRACER_PYTHON": sys.executable,
    }
    for name, value in settings.items():
        print(f"export {name}={shlex.quote(value)}")
    return 0
