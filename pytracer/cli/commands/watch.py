"""Show where the ranks of a running job are, live.

Ends when the job does, or with Ctrl-C. When piped, it prints the table each time that it changes.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.common.message import _
from pytracer.common.store import StoreError, is_url

_EVERY_SECONDS, _IN_A_STORE_SECONDS = 1.0, 5.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="the job's trace directory, or its s3:// URL")
    parser.add_argument("--run", metavar="ID", help="the run (default: the latest)")
    parser.add_argument("--once", action="store_true", help="print the table once")


def execute(args: argparse.Namespace) -> int:
    from pytracer.collector.live.summaries import has_collector

    if not (is_url(args.dir) or Path(args.dir).is_dir()):
        raise PytracerError(f"{args.dir}: no such directory")
    shown, looks_unattended = "", 0
    live = sys.stdout.isatty() and not args.once
    while True:
        began = time.monotonic()
        # A collector that has only just begun to save has not yet said that it is there.
        looks_unattended = 0 if has_collector(args.dir) else looks_unattended + 1
        table = _table(args.dir, args.run, patient=not args.once)
        text = table or _("Waiting for traces in {path}", path=args.dir)
        if text != shown:
            print(f"{_CLEAR_SCREEN}{text}" if live else f"{text}\n", flush=True)
            shown = text
        if args.once or (table and looks_unattended > 1):
            return 0
        # A large job takes long to read, and watching it should not take a whole CPU.
        pause = _IN_A_STORE_SECONDS if is_url(args.dir) else _EVERY_SECONDS
        time.sleep(max(pause, 2 * (time.monotonic() - began)))


def _table(directory: str, run: str | None, patient: bool) -> str:
    from pytracer.api import diagnose_trace
    from pytracer.ingest.sources import load_attempts
    from pytracer.report.standings import render_standings

    try:
        return render_standings(diagnose_trace(load_attempts([directory], run)[-1]))
    except StoreError:
        raise
    except PytracerError:
        if patient and not (run and any(Path(directory).glob("*.arrow"))):
            return ""
        raise
