"""Clocks so far apart that the nodes' logs would mislead whoever compares their times."""

from pytracer.analysis.finding import Findings, warning
from pytracer.analysis.model import SECOND, Job
from pytracer.analysis.model.timing.clocks import estimate_clocks, may_be_apart
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, name_ranks

_MOST_CLOCKS = 8


@rule("warnings.clock_offset")
def clock_offset(job: Job) -> Findings:
    job = job.as_recorded
    if not may_be_apart(job.samples, SECOND):
        return
    clocks = estimate_clocks(job.trace.ranks, job.samples)
    known = [
        (clock.offset, f"{clock.host} ({name_ranks(clock.ranks, 3)})")
        for clock in clocks
        if clock.offset
    ]
    reference = min(known, key=lambda found: found[0].uncertainty_ns)[1]
    apart = [pair for pair in known if abs(pair[0].ahead_ns) - pair[0].uncertainty_ns > SECOND]
    apart.sort(key=lambda found: -abs(found[0].ahead_ns))
    lines = [
        _(
            "The clock of {host} is {seconds:,.3f} s {way} that of {reference}, to within "
            "{error:,.1f} ms.",
            host=name,
            seconds=abs(offset.ahead_ns) / SECOND,
            way=_("ahead of") if offset.ahead_ns > 0 else _("behind"),
            reference=reference,
            error=offset.uncertainty_ns / 1e6,
        )
        for offset, name in apart[:_MOST_CLOCKS]
    ]
    if len(apart) > len(lines):
        lines.append(_("{count:,} clocks are off by over a second in all.", count=len(apart)))
    if lines:
        advice = _("Allow for that when you compare logs; the timeline already does.")
        yield warning(lines[0], advice, evidence=lines[1:])
