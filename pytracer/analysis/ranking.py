"""The one place that chooses the root cause among the findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, Report

# Each kind can cause those after it.
_CAUSES_FIRST = (
    Kind.MISMATCH,
    Kind.DEVICE_FAULT,
    Kind.RANK_DIED,
    Kind.RENDEZVOUS,
    Kind.COMM_INIT,
    Kind.DEADLOCK,
    Kind.HOST_STALL,
    Kind.MISSING_RANK,
    Kind.STUCK_COLLECTIVE,
    Kind.NEVER_LAUNCHED,
)
_SYMPTOMS = (
    Kind.RANK_DIED,
    Kind.DEADLOCK,
    Kind.HOST_STALL,
    Kind.MISSING_RANK,
    Kind.STUCK_COLLECTIVE,
)
_NO_FAULT = (Kind.INCONCLUSIVE, Kind.HEALTHY)


def rank_findings(findings: Iterable[Finding], without_fault: Callable[[], Finding]) -> Report:
    found = list(findings)
    faults = sorted((f for f in found if f.kind in _CAUSES_FIRST), key=_precedence)
    notes = [f for f in found if f.kind not in (*_CAUSES_FIRST, *_NO_FAULT)]
    if faults:
        verdict = faults[0]
    else:
        # A detector that has read more than calls can say better why it cannot tell.
        offered = (f for kind in _NO_FAULT for f in found if f.kind is kind)
        verdict = next(offered, None) or without_fault()
    if verdict.kind is not Kind.HEALTHY and (
        verdict.confidence != "proven" or not verdict.culprits
    ):
        leads = (step for note in notes if note.may_be_cause for step in note.next_steps)
        verdict = replace(verdict, next_steps=tuple(dict.fromkeys((*verdict.next_steps, *leads))))
    if len(faults) == 1 and verdict.seq is not None:
        notes = [n for n in notes if (n.kind, n.seq) != (Kind.CONSEQUENCE, verdict.seq)]
    rest = [_as_secondary(f) for f in faults[1:] if not _is_restated(f, verdict)]
    return Report(verdict, (*rest, *notes))


def _precedence(finding: Finding) -> tuple[bool, int, int]:
    return finding.confidence == "possible", _CAUSES_FIRST.index(finding.kind), finding.began_ns


def _is_restated(finding: Finding, verdict: Finding) -> bool:
    return finding.kind is Kind.MISSING_RANK and set(finding.culprits) <= set(verdict.culprits)


def _as_secondary(finding: Finding) -> Finding:
    """What follows from the verdict accuses nobody."""
    if finding.kind not in _SYMPTOMS:
        return finding
    summary = finding.summary.replace(" died first: ", " died: ")
    return replace(
        finding, kind=Kind.CONSEQUENCE, summary=summary, culprits=(), suspects=(), next_steps=()
    )
