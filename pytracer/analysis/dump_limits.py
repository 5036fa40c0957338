"""Where Flight Recorder's dumps say too little for a rank to be accused."""

from __future__ import annotations

from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job

_MOST_NAMED = 4


def within_dump_limits(job: Job, finding: Finding) -> Finding:
    processes = (job.ranks[rank].process for rank in finding.culprits if rank in job.ranks)
    dumped = [process for process in processes if process.header.origin == "dump"]
    if not dumped:
        return finding
    waiters = finding.waits[0].waiters if finding.waits else ()
    over_gloo = any(group.backend == "gloo" for p in dumped for group in p.groups.values())
    if finding.kind is Kind.MISSING_RANK and over_gloo and len(dumped) > len(waiters):
        note = (
            "The absent ranks may be waiting too: gloo's dumps hold no new_group, send or "
            "receive, and show a call that timed out as finished."
        )
        return _suspecting(replace(finding, confidence="possible"), waiters, [note])
    guessed = [p for p in dumped if (event := p.last("rank")) and event.data.get("guessed")]
    notes = [f"Rank {p.rank} stands for {p.source}, whose name gives no rank" for p in guessed]
    return _suspecting(finding, (), notes[:_MOST_NAMED]) if guessed else finding


def _suspecting(finding: Finding, others: tuple[int, ...], notes: list[str]) -> Finding:
    suspects = tuple(sorted({*finding.culprits, *others}))
    return replace(finding, culprits=(), suspects=suspects, evidence=(*notes, *finding.evidence))
