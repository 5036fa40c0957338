"""Clocks so far apart that the nodes' logs would mislead whoever compares their times."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.clocks import estimate_clocks, may_be_apart
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND
from pytracer.ranges import name_ranks

_MOST_CLOCKS = 8


def detect(job: Job) -> Iterator[Finding]:
    job = job.as_recorded
    if not may_be_apart(job.pace, SECOND):
        return
    clocks = estimate_clocks(job.trace.ranks, job.pace)
    known = [
        (clock.offset, f"{clock.host} ({name_ranks(clock.ranks, 3)})")
        for clock in clocks
        if clock.offset
    ]
    _, reference = min(known, key=lambda found: found[0].uncertainty_ns)
    apart = [pair for pair in known if abs(pair[0].ahead_ns) - pair[0].uncertainty_ns > SECOND]
    apart.sort(key=lambda found: -abs(found[0].ahead_ns))
    lines = [
        f"The clock of {name} is {abs(offset.ahead_ns) / SECOND:,.3f} s "
        f"{'ahead of' if offset.ahead_ns > 0 else 'behind'} that of {reference}, "
        f"to within {offset.uncertainty_ns / 1e6:,.1f} ms."
        for offset, name in apart[:_MOST_CLOCKS]
    ]
    if len(apart) > len(lines):
        lines.append(f"{len(apart):,} clocks are off by over a second in all.")
    if lines:
        yield Finding(
            Kind.WARNING,
            "proven",
            lines[0],
            evidence=tuple(lines[1:]),
            next_steps=("Allow for that when you compare logs; the timeline already does.",),
        )
