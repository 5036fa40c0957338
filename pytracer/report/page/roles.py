"""The ranks that the report names."""

from __future__ import annotations

from collections import Counter

from pytracer.analysis.finding import Kind, Ranked

ROLES = ("culprit", "suspect", "straggler", "")  # in the order that they are drawn
_MOST_APART = 8


class Roles:
    def __init__(self, report: Ranked):
        stragglers = (r for f in report.findings if f.kind is Kind.STRAGGLER for r in f.culprits)
        self._roles = {
            **dict.fromkeys(stragglers, "straggler"),
            **dict.fromkeys(report.verdict.suspects, "suspect"),
            **dict.fromkeys(report.verdict.culprits, "culprit"),
        }
        self._counts = Counter(self._roles.values())

    def of(self, rank: int) -> str:
        return self._roles.get(rank, "")

    def stands_alone(self, rank: int) -> bool:
        return self.folding_key(rank)[1] is not None

    def folding_key(self, rank: int) -> tuple[str, int | None]:
        """A named rank stands alone. Many with one role fold, but only with each other."""
        role = self.of(rank)
        return role, rank if role and self._counts[role] <= _MOST_APART else None
