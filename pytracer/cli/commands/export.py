"""Convert traces, logs or dumps to Arrow traces, a Parquet table or a Perfetto timeline."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytracer.cli import batch_work


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a directory, an s3:// URL, or -"
    )
    parser.add_argument("--format", required=True, choices=("arrow", "parquet", "perfetto"))
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="OUT", help="for arrow, a directory"
    )
    parser.add_argument("--run", metavar="ID", help="the run, or RUN/ATTEMPT (default: the latest)")
    batch_work.add_ray_option(parser, "make the Parquet table")


def execute(args: argparse.Namespace) -> int:
    batch_work.prepare()
    from pytracer.api import diagnose
    from pytracer.cli import say
    from pytracer.report.export import write_arrow, write_parquet
    from pytracer.report.output import output_file
    from pytracer.report.perfetto import write_perfetto
    from pytracer.trace.rank_map import on_ray

    diagnosis = diagnose(args.paths, args.run, stragglers=False)
    trace = diagnosis.job.trace
    if args.format == "arrow":
        write_arrow(trace, args.output)
    else:
        inputs = {*args.paths, *(process.source for process in trace.processes)}
        with output_file(args.output, inputs) as file:
            if args.format == "parquet":
                with on_ray(args.ray):
                    write_parquet(trace, file)
            else:
                write_perfetto(diagnosis, file)
    for problem in (*trace.problems, *trace.unread):
        say(problem)
    say(f"wrote {args.output}")
    return 0
