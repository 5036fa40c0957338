"""Name the cause of a hang from traces, logs or Flight Recorder dumps.

Exits 0 if the job is healthy, 1 if a fault is found, 2 on bad input, 3 if it cannot tell.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from pytracer.cli import batch_work


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a directory, an s3:// URL, or -"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--markdown", action="store_true", help="print a report for a bug tracker")
    form.add_argument(
        "--bad-hosts", action="store_true", help="print the sick hosts, for sbatch --exclude"
    )
    parser.add_argument("--run", metavar="ID", help="the run, or RUN/ATTEMPT (default: the latest)")
    parser.add_argument("--baseline", metavar="DIR", help="show what changed since this good run")
    parser.add_argument("--full-stacks", action="store_true", help="show every frame of a stack")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the page of `view`")
    batch_work.add_anonymize_option(parser)
    batch_work.add_ray_option(parser, "look for stragglers in all history")


def execute(args: argparse.Namespace) -> int:
    batch_work.prepare()
    from pytracer.ingest.inputs import Inputs

    inputs = Inputs(args.paths, surveys=True)  # other threads read while this one imports
    import json

    from pytracer.analysis.bad_hosts import bad_hosts
    from pytracer.analysis.wording.stacks import FULL_STACKS
    from pytracer.api import diagnose
    from pytracer.report.anonymous import aliases_for
    from pytracer.report.markdown import render_markdown
    from pytracer.report.text import render_text
    from pytracer.trace.rank_map import on_ray

    FULL_STACKS.set(args.full_stacks)
    with on_ray(args.ray):
        diagnosis = diagnose(inputs, args.run, args.baseline)
    aliases = aliases_for(diagnosis.job.trace, args.anonymize)
    report = aliases.report(diagnosis.report)
    if args.json:
        print(json.dumps(report.to_dict()))
    elif args.bad_hosts:
        if hosts := bad_hosts(diagnosis):
            print(",".join(map(aliases.text, hosts)))
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        encoding = sys.stdout.encoding or "utf-8"
        text = render_markdown(diagnosis, aliases) if args.markdown else render_text(report, colour)
        print(text.encode(encoding, "replace").decode(encoding))
    if args.html:
        from pytracer.report.page.document import write_page

        write_page(diagnosis, args.html, args.paths, aliases)
    batch_work.leave_to_exit(diagnosis)
    return report.exit_code
