"""What rules return and renderers show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import Any, Literal, Protocol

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

    waiters: Sequence[int]
    awaited: Sequence[int]
    what: str  # "all_reduce #4 of the default group"
    message: str = ""  # "send" or "recv", if it is one


@dataclass(frozen=True, slots=True)
class Cause:
    """The statement at which the ranks' paths parted."""

    file: str
    line: int
    source: str
    step: int | None


class _HasRef(Protocol):
    @property
    def ref(self) -> GroupRef: ...


class _Position(Protocol):
    @property
    def group(self) -> _HasRef: ...

    @property
    def seq(self) -> int: ...


@dataclass(frozen=True, slots=True)
class Finding:
    """Its sequences become tuples: ranks in order, and lines without the empty ones."""

    kind: Kind
    confidence: Confidence
    summary: str  # one or two sentences that stand alone
    culprits: Sequence[int] = ()
    suspects: Sequence[int] = ()
    group: GroupRef | None = None
    seq: int | None = None
    evidence: Sequence[str] = ()  # what was observed, a line each
    next_steps: Sequence[str] = ()
    rule: str = ""
    hosts: Sequence[str] = ()  # of the culprits
    step: int | None = None
    cause: Cause | None = None
    # For ranking only.
    began_ns: int = 0  # on the job's common clock
    is_quoted: bool = False  # it rests on what a log says, not on what was recorded
    is_unlinked: bool = False  # what stopped the job does not follow from it
    may_be_cause: bool = False  # a warning whose fix is worth trying when nothing is proven
    is_headline: bool = False  # such a warning that belongs in the verdict's first line
    as_consequence: str = ""  # the summary, if another finding is the cause
    internal_error: bool = False
    # For renderers only.
    listing: Sequence[Sequence[str]] = ()  # lines of the source: place, text and a note
    table: Sequence[Sequence[str]] = ()  # who did what, shown in aligned columns
    waits: Sequence[WaitEdge] = ()

    def __post_init__(self) -> None:
        for name in ("culprits", "suspects"):
            object.__setattr__(self, name, tuple(sorted(set(getattr(self, name)))))
        for name in ("evidence", "next_steps", "listing", "table", "waits", "hosts"):
            object.__setattr__(self, name, tuple(filter(None, getattr(self, name))))

    def at(self, position: _Position | None) -> Finding:
        if position is None:
            return self
        return replace(self, group=position.group.ref, seq=position.seq or None)

    def to_dict(self) -> dict[str, Any]:
        rows = ["  ".join(filter(None, row)) for row in (*self.listing, *self.table)]
        return {
            "kind": self.kind.value,
            "confidence": self.confidence,
            "summary": str(self.summary),
            "culprits": list(self.culprits),
            "suspects": list(self.suspects),
            "group": self.group and {"name": self.group.name, "ranks": list(self.group.ranks)},
            "seq": self.seq,
            "rule": self.rule,
            "hosts": list(self.hosts),
            "step": self.step,
            "cause": self.cause and asdict(self.cause),
            "evidence": [*rows, *map(str, self.evidence)],
            "next_steps": list(map(str, self.next_steps)),
        }


Findings = Iterator[Finding]


def warning(summary: str, *advice: str, **details: Any) -> Finding:
    return Finding(Kind.WARNING, "proven", summary, next_steps=advice, **details)


def inconclusive(summary: str, *advice: str, **details: Any) -> Finding:
    return Finding(Kind.INCONCLUSIVE, "possible", summary, next_steps=advice, **details)


@dataclass(frozen=True, repr=False)
class Ranked:
    verdict: Finding
    findings: tuple[Finding, ...] = ()

    @property
    def exit_code(self) -> int:
        return {Kind.HEALTHY: 0, Kind.INCONCLUSIVE: 3}.get(self.verdict.kind, 1)

    def to_dict(self) -> dict[str, Any]:
        findings = [finding.to_dict() for finding in self.findings]
        return {"schema": 1, "verdict": self.verdict.to_dict(), "findings": findings}
