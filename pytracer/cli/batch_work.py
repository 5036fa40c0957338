"""Readies the process for a command that reads many traces and then exits."""

from __future__ import annotations

import argparse
import gc
import os


def prepare() -> None:
    from pytracer.common import heap, progress_bars  # every command imports this module

    progress_bars.enable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads spin at import
    heap.prepare_for_many_traces()


def add_ray_option(parser: argparse.ArgumentParser, work: str) -> None:
    meaning = f"{work} on a Ray cluster (default: the one that this machine is part of)"
    parser.add_argument("--ray", nargs="?", const="auto", metavar="ADDRESS", help=meaning)


def add_anonymize_option(parser: argparse.ArgumentParser) -> None:
    meaning = "give hosts, addresses, users and folders aliases, and leave out source lines"
    parser.add_argument("--anonymize", action="store_true", help=meaning)


def leave_to_exit(result: object) -> None:
    """Keeps it from ever being freed, which for a large job takes over a second."""
    cycle: list[object] = [result]
    cycle.append(cycle)
    gc.freeze()
