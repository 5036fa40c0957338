"""Dumps whose names give no rank are numbered in order, and such a number accuses nobody."""

from __future__ import annotations

from dataclasses import replace

from pytracer.analysis.finding import Finding
from pytracer.analysis.job import Job


def unless_guessed(job: Job, finding: Finding) -> Finding:
    processes = [job.ranks[rank].process for rank in finding.culprits if rank in job.ranks]
    guessed = [p for p in processes if (event := p.last("rank")) and event.data.get("guessed")]
    if not guessed:
        return finding
    sources = (
        f"Rank {p.rank} stands for {p.source}, whose name gives no rank" for p in guessed[:4]
    )
    return replace(
        finding, culprits=(), suspects=finding.culprits, evidence=(*sources, *finding.evidence)
    )
