"""Ranks timed out while a progress bar shows some process still at work."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytracer.analysis.describe import duration, verb
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.log_summary import silent_ranks
from pytracer.analysis.state import SECOND
from pytracer.analysis.statements import (
    Statement,
    quotes,
    statements_of,
    trace_next_time,
    with_position,
)
from pytracer.ranges import name_ranks

# Work that one rank does alone. A training bar stands still during a hang, and proves nothing.
_SOLITARY = re.compile(
    r"tokeniz|\bmap\b|filter|convert|preprocess|generating|download|fetching|loading|saving|"
    r"writing|upload|packing|grouping|extract|caching|examples/s|ba/s|B/s",
    re.IGNORECASE,
)


def detect(job: Job) -> Iterator[Finding]:
    said = statements_of(job)
    waits = [s for s in said("work_timeout", "timeout") if "timeout" in s.fields]
    if not waits or not said.only_logs or any(b.fully_seen for b in job.wait_graph.stalled):
        return
    limit = min(int(wait.fields["timeout"]) for wait in waits) / 1000
    at_barrier = all(wait.fields.get("numel_in") == "1" for wait in waits)
    busy = [bar for bar in _unfinished(said("bar")) if _spans_the_wait(bar, limit, at_barrier)]
    if not busy:
        return
    bar = max(busy, key=_seconds)
    waiters = [wait.rank for wait in waits if wait.rank is not None]
    silent = [bar.rank] if bar.rank not in (None, *waiters) else silent_ranks(job)
    suspects = tuple(rank for rank in silent if rank is not None)
    title = str(bar.fields.get("title", "")).strip()
    finding = Finding(
        Kind.MISSING_RANK,
        "possible",
        f"{verb(waiters, 'timed', 'timed').capitalize() if waiters else 'Ranks timed'} out while "
        f"a process was still at work{f' ({title})' if title else ''}, "
        f"{duration(_seconds(bar) * SECOND)} into it."
        + (f" That is probably {name_ranks(suspects)}, which is silent." if suspects else ""),
        suspects=suspects,
        evidence=quotes([bar, *waits], 3),
        next_steps=(
            "Do that work before the job starts, or raise the group's timeout (timeout= of "
            "init_process_group; --ddp_timeout with Hugging Face's Trainer).",
            trace_next_time(job),
        ),
    )
    yield with_position(job, finding)


def _unfinished(bars: list[Statement]) -> list[Statement]:
    done = {b.fields["total"]: b.last for b in bars if b.fields["done"] == b.fields["total"]}
    return [bar for bar in bars if done.get(bar.fields["total"], -1) < bar.order]


def _spans_the_wait(bar: Statement, limit: float, at_barrier: bool) -> bool:
    if _SOLITARY.search(f"{bar.fields.get('title', '')} {bar.fields['rate']}"):
        return _seconds(bar) >= limit / 4
    return at_barrier and 0.9 * limit <= _seconds(bar) <= 1.1 * limit


def _seconds(bar: Statement) -> int:
    parts = reversed(str(bar.fields["elapsed"]).split(":"))
    return sum(int(part or 0) * 60**place for place, part in enumerate(parts))
