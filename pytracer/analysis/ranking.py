"""The one place that chooses the root cause among the findings."""

from collections.abc import Sequence
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, Ranked
from pytracer.common.message import sentences

# Each kind can cause those after it.
_CAUSES_FIRST = (
    *(Kind.MISMATCH, Kind.DEVICE_FAULT, Kind.RANK_DIED, Kind.RENDEZVOUS, Kind.COMM_INIT),
    *(Kind.DEADLOCK, Kind.HOST_STALL, Kind.MISSING_RANK, Kind.STUCK_COLLECTIVE),
    Kind.NEVER_LAUNCHED,
)
_VERDICTS = (*_CAUSES_FIRST, Kind.INCONCLUSIVE, Kind.HEALTHY)
_SYMPTOMS = (
    *(Kind.RANK_DIED, Kind.DEADLOCK, Kind.HOST_STALL, Kind.MISSING_RANK),
    Kind.STUCK_COLLECTIVE,
)


def is_fault(finding: Finding) -> bool:
    return finding.kind in _CAUSES_FIRST


def key(finding: Finding) -> tuple[int, ...]:
    """The least is the verdict, and a tie goes to the rule that is listed first.

    Proven does not beat likely: a dead link that is only likely causes a hang that is proven.
    """
    if not is_fault(finding):
        return True, _VERDICTS.index(finding.kind)
    doubts = finding.is_unlinked, finding.confidence == "possible"
    return False, *doubts, _VERDICTS.index(finding.kind), finding.is_quoted, finding.began_ns


def rank_findings(findings: Sequence[Finding]) -> Ranked:
    verdict, *others = sorted((f for f in findings if f.kind in _VERDICTS), key=key)
    faults = list(filter(is_fault, others))
    notes = [f for f in findings if f.kind not in _VERDICTS]
    is_settled = verdict.kind is Kind.HEALTHY or (
        verdict.confidence == "proven" and verdict.culprits
    )
    if not is_settled:
        leads = (step for note in notes if note.may_be_cause for step in note.next_steps)
        verdict = replace(verdict, next_steps=[*dict.fromkeys((*verdict.next_steps, *leads))])
    headline = next((note.summary for note in notes if note.is_headline), "")
    if headline and (not is_settled or verdict.kind in (Kind.DEVICE_FAULT, Kind.COMM_INIT)):
        parts = verdict.summary, headline
        order = -1 if verdict.kind is Kind.INCONCLUSIVE else 1
        verdict = replace(verdict, summary=sentences(*parts[::order]))
    if is_fault(verdict) and not faults and verdict.seq is not None:
        notes = [n for n in notes if (n.kind, n.seq) != (Kind.CONSEQUENCE, verdict.seq)]
    rest = [_as_secondary(f) for f in faults if not _is_restated(f, verdict)]
    return Ranked(verdict, (*rest, *notes))


def _is_restated(finding: Finding, verdict: Finding) -> bool:
    return finding.kind is Kind.MISSING_RANK and set(finding.culprits) <= set(verdict.culprits)


def _as_secondary(finding: Finding) -> Finding:
    """What follows from the verdict, or has no part in it, accuses nobody."""
    if finding.kind not in _SYMPTOMS and not finding.is_unlinked:
        return finding
    kind = Kind.WARNING if finding.is_unlinked else Kind.CONSEQUENCE
    summary = finding.as_consequence or finding.summary
    harmless = replace(finding, culprits=(), suspects=(), hosts=(), cause=None, next_steps=())
    return replace(harmless, kind=kind, summary=summary)
