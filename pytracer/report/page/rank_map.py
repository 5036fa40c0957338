"""What every rank is doing, to be laid out by host or by group."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from pytracer.analysis.finding import Kind
from pytracer.analysis.model import Diagnosis, Job
from pytracer.analysis.model.state import GroupState, RankState
from pytracer.common.message import _
from pytracer.report.activity import has_crashed
from pytracer.report.page.roles import Roles

_FEWEST_RANKS = 8
_MOST_RANKS = 16_384
_MOST_ARRANGEMENTS = 6


def rank_map(diagnosis: Diagnosis, roles: Roles) -> dict[str, Any] | None:
    job = diagnosis.job
    ranks = sorted({*job.ranks, *job.tree.ranks, *job.unseen_ranks})
    is_wanted = diagnosis.report.verdict.kind is not Kind.HEALTHY and job.wait_graph.stalled
    if not (is_wanted and _FEWEST_RANKS <= len(ranks) <= _MOST_RANKS):
        return None
    doing = {rank: _doing(job, rank) for rank in ranks}
    states = [own for own, _count in Counter(doing.values()).most_common()]
    hosts: dict[str, list[int]] = defaultdict(list)
    for rank, task in job.tree.ranks.items():
        hosts[task.host].append(rank)
    hosts[_("no trace")] += [rank for rank in ranks if rank not in job.tree.ranks]
    by_host = [[host, own] for host, own in hosts.items() if own]
    return {
        "states": [{"text": text, "waits": waits} for text, waits in states],
        "ranks": {rank: [states.index(own), roles.of(rank)] for rank, own in doing.items()},
        "arrangements": [{"name": _("by host"), "blocks": by_host}, *_by_groups(job)],
    }


def _doing(job: Job, rank: int) -> tuple[str, bool]:
    state: RankState | None = job.ranks.get(rank)
    if state is None:
        return _("not on record"), False
    if has_crashed(state):
        return _("died"), False
    if not (held := job.wait_graph.held_by.get(rank)):
        return _("has ended") if state.has_left else _("does not wait"), False
    call = str(held[0].typical_wait.call.op).replace("unknown", _("collective"))
    return _("waits in {call}, in {groups}", call=call, groups=_family(held[0].group)), True


def _family(group: GroupState) -> str:
    """Tensor, data and pipeline groups differ in their size and their stride."""
    if group.group.is_default:
        return _("the default group")
    if group.group.description not in ("", "undefined"):
        return group.group.description
    stride = group.ranks[1] - group.ranks[0] if len(group.ranks) > 1 else 1
    return _("groups of {size}, {stride} apart", size=group.size, stride=stride)


def _by_groups(job: Job) -> list[dict[str, Any]]:
    families: dict[str, dict[tuple[int, ...], str]] = defaultdict(dict)
    for group in job.groups:
        if 1 < len(group.ranks) < job.trace.world_size:
            families[_family(group)].setdefault(group.ranks, group.group.name)
    return [
        {
            "name": _("by {groups}", groups=name),
            "blocks": [
                [_("group {name}", name=own), ranks] for ranks, own in sorted(found.items())
            ],
        }
        for name, found in list(families.items())[:_MOST_ARRANGEMENTS]
    ]
