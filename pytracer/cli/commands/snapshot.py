"""Diagnose a job that hangs now and was started without pytracer.

Reads this user's launchers, ranks and their children on this node, and leaves them running.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from pytracer.common.errors import PytracerError
from pytracer.common.message import _


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", help="where the trace goes (default: PYTRACER_DIR, or traces)")
    parser.add_argument(
        "pids", nargs="*", type=int, metavar="PID", help="read only these and their descendants"
    )


def execute(args: argparse.Namespace) -> int:
    import psutil

    from pytracer.api import diagnose_trace
    from pytracer.cli import say
    from pytracer.collector.live.snapshot_trace import save, snapshot_jobs
    from pytracer.probe.discovery import find_jobs
    from pytracer.probe.family_tree import living, with_descendants
    from pytracer.report.text import render_text

    directory = Path(args.dir or os.environ.get("PYTRACER_DIR") or "traces")
    named = living(args.pids)
    if gone := set(args.pids) - {process.pid for process in named}:
        raise PytracerError(f"there is no process {min(gone)} on this node")
    if 1 in args.pids and not _is_job(1):
        raise PytracerError("process 1 is the parent of everything; name the job's launcher")
    processes = with_descendants(named) if named else find_jobs(living(psutil.pids()))
    if not (traces := snapshot_jobs(processes) if processes else []):
        raise PytracerError(
            "found no launcher or rank of this user on this node; name a process: "
            "pytracer snapshot PID"
        )
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for trace in traces:
        title = _("Run {name}", name=trace.name) + "\n" if traces[1:] else ""
        print(f"{title}{render_text(diagnose_trace(trace).report, colour)}\n", flush=True)
    for trace in traces:
        save(trace, directory)
    if traces[1:]:
        say(
            _(
                "found {count} jobs. To join one with other nodes' snapshots, name its PID",
                count=len(traces),
            )
        )
    say(
        _(
            "saved. Do the same on the job's other nodes, then: pytracer analyze {path}",
            path=directory,
        )
    )
    return 0


def _is_job(pid: int) -> bool:
    """In a container, the launcher or the script is often process 1."""
    from pytracer.capture.process_facts import command_of
    from pytracer.common.launchers import is_launcher, is_python

    command = command_of(pid)
    return is_launcher(command) or is_python(command)
