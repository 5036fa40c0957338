"""Run a real job with a planted fault on this machine, and print the verdict.

Exits 0 if the verdict names the fault that was planted.
"""

from __future__ import annotations

import argparse
import importlib.util
import inspect
import os
import sys
import tempfile
from pathlib import Path

from pytracer.common.errors import PytracerError

_DEFAULT = "skipped-batch"
_MARK = ".pytracer-demo"  # in a directory that a demo may use again


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scenario", nargs="?", default=_DEFAULT, help=f"default: {_DEFAULT}")
    parser.add_argument("--list", action="store_true", help="list the scenarios")
    parser.add_argument("--dir", help="where the job and its traces go (default: a new directory)")


def execute(args: argparse.Namespace) -> int:
    from pytracer.api import diagnose
    from pytracer.cli import say
    from pytracer.collector.supervise import prepare_hook
    from pytracer.demo.scenarios import scenarios
    from pytracer.demo.stage import Stage
    from pytracer.report.page.document import write_page
    from pytracer.report.text import render_text

    known = scenarios()
    if args.list:
        for name, module in known.items():
            print(f"{name:16}{(inspect.getdoc(module) or name).splitlines()[0]}")
        return 0
    name = args.scenario.lower().replace("_", "-").replace(" ", "-")
    if (scenario := known.get(name)) is None:
        raise PytracerError(f"there is no scenario {args.scenario}; there are: {', '.join(known)}")
    if missing := [package for package in scenario.NEEDS if not importlib.util.find_spec(package)]:
        raise PytracerError(f"the {name} scenario needs: pip install {' '.join(missing)}")
    with Stage(_directory(args.dir), lambda line: print(line, flush=True)) as stage:
        stage.show(f"{inspect.getdoc(scenario)}\n")
        if "torch" in scenario.NEEDS:
            prepare_hook(sys.executable, say)  # here, so that the user sees why it takes a while
        scenario.play(stage)
    try:
        diagnosis = diagnose([stage.traces], stage.run_id, stage.baseline)
    except PytracerError as error:
        raise PytracerError(f"the job left no trace ({error}); see {stage.log}") from None
    baseline = f" --baseline {stage.baseline.name}" if stage.baseline else ""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"$ pytracer analyze {stage.traces.name}{baseline}\n")
    print(render_text(diagnosis.report, colour))
    page = stage.directory / "report.html"
    write_page(diagnosis, page, [str(stage.traces)])
    print(f"\nThe timeline is in {page}, beside the job, its output and its traces.")
    print(f"Other scenarios: {', '.join(other for other in known if other != name)}")
    if diagnosis.report.verdict.kind != scenario.KIND:
        print(f"The fault planted was {scenario.KIND}, so this is wrong. See {stage.log}")
        return 1
    return 0


def _directory(given: str | None) -> Path:
    try:
        directory = Path(given or tempfile.mkdtemp(prefix="pytracer-demo-")).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()) and not (directory / _MARK).exists():
            raise PytracerError(f"{directory} is not empty, and the demo would overwrite files")
        (directory / _MARK).touch()
    except OSError as error:
        raise PytracerError(f"cannot write to {error.filename}: {error.strerror}") from None
    return directory
