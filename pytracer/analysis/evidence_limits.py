"""Less evidence weakens a verdict. It never makes a job healthy, or a rank guilty."""

from __future__ import annotations

from dataclasses import replace

from pytracer.analysis.describe import plural
from pytracer.analysis.finding import Finding, Kind, Report
from pytracer.analysis.job import Job
from pytracer.ranges import name_ranks


def within_evidence(job: Job, report: Report) -> Report:
    verdict = report.verdict
    has_failed = any(finding.internal_error for finding in report.findings)
    if verdict.kind is Kind.HEALTHY and (gap := _gap(job, has_failed)):
        doubt = Finding(Kind.INCONCLUSIVE, "possible", f"No fault shows, but {gap[0]}.")
        return replace(
            report, verdict=replace(doubt, evidence=(verdict.summary,), next_steps=gap[1:])
        )
    if has_failed:  # the check that failed might have found the cause of all these
        return Report(_unproven(verdict), tuple(map(_unproven, report.findings)))
    return report


def _gap(job: Job, has_failed: bool) -> tuple[str, str] | None:
    """What is missing, and what to do about it."""
    if has_failed:
        return "one of pytracer's checks failed", "Please report that, with the traces."
    if job.trace.damaged:
        return "some traces are damaged or cut off", "Copy them again, once the job has ended."
    if job.recorded_elsewhere:
        lost = f"the trace of {name_ranks(job.recorded_elsewhere)} was written, and is not here"
        return lost, "Copy every node's traces into one directory."
    seen, world = len(job.ranks), job.trace.world_size
    is_traced = any(state.process.header.origin == "trace" for state in job.ranks.values())
    if is_traced and seen < world and (2 * seen < world or seen == 1):
        only = f"only {seen:,} of {plural(world, 'rank')} {'is' if seen == 1 else 'are'} on record"
        return only, "Copy every node's traces into one directory."
    return None


def _unproven(finding: Finding) -> Finding:
    if not finding.culprits or finding.kind is Kind.STRAGGLER:
        return finding
    return replace(finding, confidence="possible", culprits=(), suspects=finding.culprits)
