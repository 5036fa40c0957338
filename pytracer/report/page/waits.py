"""Who waits for whom, as boxes of ranks and arrows between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Ranked, WaitEdge
from pytracer.common.message import _, name_ranks
from pytracer.report.activity import has_crashed
from pytracer.report.page.roles import Roles
from pytracer.report.sightings import Sightings

_MOST_WAITS = 12


def wait_picture(seen: Sightings, report: Ranked, roles: Roles) -> dict[str, Any] | None:
    edges = report.verdict.waits or next((f.waits for f in report.findings if f.waits), ())
    edges = _with_stages_joined(edges) if len(edges) > _MOST_WAITS // 2 else edges
    shown = edges[:_MOST_WAITS]
    if not any(edge.awaited for edge in shown):
        return None
    sides = [set(report.verdict.culprits), *(set(edge.awaited) for edge in shown)]

    def apart(ranks: set[int]) -> list[set[int]]:
        """So that an arrow points only at ranks that are waited for."""
        parts: dict[tuple[bool, ...], set[int]] = defaultdict(set)
        for rank in ranks:
            parts[tuple(rank not in side for side in sides)].add(rank)
        return [part for _key, part in sorted(parts.items())]

    sources = [(ranks, edge) for edge in shown for ranks in apart(set(edge.waiters))]
    boxes: list[tuple[set[int], str]]
    boxes = [(ranks, _wait(seen, ranks, edge.what)) for ranks, edge in sources]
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


def _with_stages_joined(edges: Sequence[WaitEdge]) -> Sequence[WaitEdge]:
    """Messages that are equally far from the end of their chains become one wait."""
    peers = {edge.waiters[0]: edge.awaited for edge in edges if edge.message}
    stages: dict[object, list[WaitEdge]] = defaultdict(list)
    for index, edge in enumerate(edges):
        chain, onward = set(), edge.awaited
        while edge.message and onward and onward[0] in peers and onward[0] not in chain:
            chain.add(onward[0])
            onward = peers[onward[0]]
        in_cycle = bool(onward) and onward[0] in chain
        stages[(edge.message, len(chain)) if edge.message and not in_cycle else index].append(edge)
    return [_joined(alike) if alike[1:] else alike[0] for alike in stages.values()]


def _joined(edges: list[WaitEdge]) -> WaitEdge:
    waiters = [rank for edge in edges for rank in edge.waiters]
    awaited = [rank for edge in edges for rank in edge.awaited]
    return WaitEdge(waiters, awaited, _("a {op} each", op=edges[0].message))


def _wait(seen: Sightings, ranks: set[int], call: str) -> str:
    have_died = all(rank in seen.states and has_crashed(seen.states[rank]) for rank in ranks)
    return _("died in {call}", call=call) if have_died else _("in {call}", call=call)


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
