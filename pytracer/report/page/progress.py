"""For each rank, how far its device has come beside how far its host has queued."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytracer.analysis import wording as say
from pytracer.analysis.model import Job
from pytracer.analysis.model.state import GroupState
from pytracer.common.message import name_ranks
from pytracer.trace.vocabulary import DEVICE_MARKS


class Progress(NamedTuple):
    who: str
    group: str
    finished: int
    queued: int


def progress_in(job: Job, groups: Sequence[GroupState]) -> list[Progress]:
    """Like ranks share a row. Only where the end of a call on its device is on record."""
    rows = []
    for group in groups:
        alike: dict[tuple[int, int], list[int]] = defaultdict(list)
        for member in group.members.values():
            state = job.ranks[member.rank]
            is_stated = not state.process.sees.life and group.group.backend != "gloo"
            if state.flags_seen & DEVICE_MARKS or (is_stated and member.finished):
                alike[member.finished, member.issued].append(member.rank)
        name = say.group(group, briefly=True)
        rows += [Progress(name_ranks(own, 3), name, *key) for key, own in sorted(alike.items())]
    return rows
