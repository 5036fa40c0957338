"""A rank or launcher describes itself, once, when it begins to record."""

from __future__ import annotations

import os
from functools import cache

from pytracer.capture import native
from pytracer.capture.harmless import harmless
from pytracer.capture.process_facts import describe_process, mapped_files
from pytracer.capture.stack_signals import answer_stack_requests


@harmless
def introduce() -> None:
    _introduce(os.getpid(), os.environ.get("RANK"))


@cache
def _introduce(pid: int, rank: str | None) -> None:
    """Again if the job has since made itself a rank by setting its own environment."""
    native.event("process", **describe_process(pid, os.environ))
    for ring in mapped_files(pid):
        if ring.endswith(".ring") and os.path.basename(ring).startswith(f"{pid}-"):
            answer_stack_requests(os.path.dirname(ring))
