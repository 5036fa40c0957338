"""Who waits for whom, as boxes of ranks and arrows between them."""

from __future__ import annotations

from typing import Any

from pytracer.analysis.describe import describe_ending
from pytracer.analysis.finding import Report
from pytracer.analysis.job import Job
from pytracer.ranges import name_ranks
from pytracer.report.page.roles import Roles

_MOST_WAITS = 12


def wait_picture(job: Job, report: Report, roles: Roles) -> dict[str, Any] | None:
    edges = report.verdict.waits or next((f.waits for f in report.findings if f.waits), ())
    shown = edges[:_MOST_WAITS]
    if not any(edge.awaited for edge in shown):
        return None
    boxes = [(set(edge.waiters), f"in {edge.what}") for edge in shown]
    waiting = {rank for edge in edges for rank in edge.waiters}
    for edge in shown:
        rest = set(edge.awaited).difference(*(ranks for ranks, _ in boxes))
        for ranks in (rest - waiting, rest & waiting):
            if ranks:
                boxes.append((ranks, "in further waits" if ranks <= waiting else _fate(job, ranks)))
    return {
        "boxes": [_box(ranks, text, roles) for ranks, text in boxes],
        "arrows": [
            [source, target]
            for source, edge in enumerate(shown)
            for target, (ranks, _) in enumerate(boxes)
            if target != source and not ranks.isdisjoint(edge.awaited)
        ],
        "leftOut": len(edges) - len(shown),
    }


def _box(ranks: set[int], text: str, roles: Roles) -> dict[str, str]:
    own = {roles.of(rank) for rank in ranks}
    return {"who": name_ranks(ranks, 3), "text": text, "role": own.pop() if len(own) == 1 else ""}


def _fate(job: Job, ranks: set[int]) -> str:
    if ranks.isdisjoint(job.ranks):
        return "not on record"
    endings = (job.ranks[rank].process.ending for rank in ranks if rank in job.ranks)
    # A kill is usually the clean-up after the hang, and says nothing of the wait.
    fates = {describe_ending(e) if e and e.how in ("exit", "exception") else "" for e in endings}
    return (fates.pop() if len(fates) == 1 else "") or "did not come"
