"""Write the verdict and a timeline as one HTML file that works offline."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytracer.cli import batch_work


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a file, a directory, an s3:// URL, or -"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("pytracer-report.html"),
        metavar="FILE",
        help="default: %(default)s",
    )
    parser.add_argument("--run", metavar="ID", help="the run, or RUN/ATTEMPT (default: the latest)")
    batch_work.add_anonymize_option(parser)


def execute(args: argparse.Namespace) -> int:
    batch_work.prepare()
    from pytracer.api import diagnose
    from pytracer.cli import say
    from pytracer.report.anonymous import aliases_for
    from pytracer.report.page.document import write_page
    from pytracer.report.text import headline

    diagnosis = diagnose(args.paths, args.run)
    write_page(diagnosis, args.output, args.paths, aliases_for(diagnosis.job.trace, args.anonymize))
    say(f"wrote {args.output} ({headline(diagnosis.report.verdict)})")
    return 0
