"""Only time tells a long kernel from a stuck one."""

from __future__ import annotations

from dataclasses import replace

from pytracer.analysis.describe import duration, sentence
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND

LONGEST_HEALTHY_NS = 12 * SECOND


def may_yet_pass(job: Job, stood_ns: int) -> bool:
    """Once a timeout or a person has given up on the job, waiting longer tells nothing more."""
    return stood_ns < LONGEST_HEALTHY_NS and not any(
        state.failure or (state.process.ending and not state.left_cleanly)
        for state in job.ranks.values()
    )


def too_early(finding: Finding, what: str) -> Finding:
    """The same observations, accusing nobody."""
    return replace(
        finding,
        kind=Kind.INCONCLUSIVE,
        confidence="possible",
        summary=sentence(f"{what}. That may be only slow work."),
        culprits=(),
        suspects=(),
        next_steps=(f"Look again when it has lasted {duration(LONGEST_HEALTHY_NS)}.",),
    )
