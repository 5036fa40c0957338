"""Who waits for whom, as boxes of ranks and arrows between them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Ranked
from pytracer.common.message import _, name_ranks
from pytracer.report.page.roles import Roles
from pytracer.report.sightings import Sightings

_MOST_WAITS = 12


def wait_picture(seen: Sightings, report: Ranked, roles: Roles) -> dict[str, Any] | None:
    edges = report.verdict.waits or next((f.waits for f in report.findings if f.waits), ())
    shown = edges[:_MOST_WAITS]
    if not any(edge.awaited for edge in shown):
        return None
    culprits = set(report.verdict.culprits)

    def apart(ranks: set[int]) -> Iterator[set[int]]:
        return filter(None, (ranks & culprits, ranks - culprits))

    sources = [(ranks, edge) for edge in shown for ranks in apart(set(edge.waiters))]
    boxes: list[tuple[set[int], str]]
    boxes = [(ranks, _("in {call}", call=edge.what)) for ranks, edge in sources]
    waiting = {rank for edge in edges for rank in edge.waiters}
    for edge in shown:
        rest = set(edge.awaited).difference(*(ranks for ranks, _text in boxes))
        boxes += [(ranks, _fate(seen, ranks)) for ranks in apart(rest - waiting)]
        boxes += [(ranks, _("in further waits")) for ranks in apart(rest & waiting)]
    return {
        "boxes": [_box(ranks, text, roles) for ranks, text in boxes],
        "arrows": [
            [source, target]
            for source, (_ranks, edge) in enumerate(sources)
            for target, (ranks, _text) in enumerate(boxes)
            if target != source and not ranks.isdisjoint(edge.awaited)
        ],
        "leftOut": len(edges) - len(shown),
    }


def _box(ranks: set[int], text: str, roles: Roles) -> dict[str, str]:
    own = {roles.of(rank) for rank in ranks}
    return {"who": name_ranks(ranks, 3), "text": text, "role": own.pop() if len(own) == 1 else ""}


def _fate(seen: Sightings, ranks: set[int]) -> str:
    if ranks.isdisjoint(seen.states):
        return _("not on record")
    fates = set()
    for rank in ranks & seen.states.keys():
        ending = seen.states[rank].process.ending
        # A kill is usually the clean-up after the hang, and says nothing of the wait.
        left = say.ending(ending) if ending and ending.how in ("exit", "exception") else ""
        fates.add(seen.last_doing(rank) or left)
    return (fates.pop() if len(fates) == 1 else "") or _("did not come")
