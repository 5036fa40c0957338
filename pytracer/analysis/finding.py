"""What detectors return and renderers show."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

Confidence = Literal["proven", "likely", "possible"]


class Kind(str, Enum):
    MISMATCH = "mismatch"
    MISSING_RANK = "missing_rank"
    HOST_STALL = "host_stall"
    RANK_DIED = "rank_died"
    DEADLOCK = "deadlock"
    STUCK_COLLECTIVE = "stuck_collective"
    COMM_INIT = "comm_init"
    RENDEZVOUS = "rendezvous"
    DEVICE_FAULT = "device_fault"
    NEVER_LAUNCHED = "never_launched"
    HEALTHY = "healthy"
    INCONCLUSIVE = "inconclusive"
    # These are never the verdict.
    CONSEQUENCE = "consequence"
    WARNING = "warning"
    STRAGGLER = "straggler"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True, slots=True)
class GroupRef:
    name: str
    ranks: tuple[int, ...]
    key: str = ""


@dataclass(frozen=True, slots=True)
class WaitEdge:
    """`waiters` cannot go on until `awaited` act."""

    waiters: tuple[int, ...]
    awaited: tuple[int, ...]
    what: str  # "all_reduce #4 of the default group"


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    confidence: Confidence
    summary: str  # one or two sentences that stand alone
    culprits: tuple[int, ...] = ()
    suspects: tuple[int, ...] = ()
    group: GroupRef | None = None
    seq: int | None = None
    evidence: tuple[str, ...] = ()  # what was observed, a line each
    next_steps: tuple[str, ...] = ()
    # For ranking only.
    began_ns: int = 0  # orders findings of one kind
    may_be_cause: bool = False  # a warning whose fix is worth trying when nothing is proven
    internal_error: bool = False
    # For renderers only.
    table: tuple[tuple[str, ...], ...] = ()  # who did what, shown in aligned columns
    waits: tuple[WaitEdge, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        rows = ["  ".join(filter(None, row)) for row in self.table]
        return {
            "kind": self.kind.value,
            "confidence": self.confidence,
            "summary": self.summary,
            "culprits": list(self.culprits),
            "suspects": list(self.suspects),
            "group": self.group and {"name": self.group.name, "ranks": list(self.group.ranks)},
            "seq": self.seq,
            "evidence": [*rows, *self.evidence],
            "next_steps": list(self.next_steps),
        }


def warning(summary: str, evidence: list[str] | None = None, advice: str = "") -> Finding:
    return Finding(
        Kind.WARNING,
        "proven",
        summary,
        evidence=tuple(evidence or ()),
        next_steps=(advice,) if advice else (),
    )


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    verdict: Finding
    findings: tuple[Finding, ...] = ()

    @property
    def exit_code(self) -> int:
        return {Kind.HEALTHY: 0, Kind.INCONCLUSIVE: 3}.get(self.verdict.kind, 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict.to_dict(),
            "findings": [finding.to_dict() for finding in self.findings],
        }

    def __repr__(self) -> str:
        from pytracer.report.text import render_text

        return render_text(self)
