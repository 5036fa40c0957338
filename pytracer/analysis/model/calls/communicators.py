"""The NCCL and HCCL communicators that a rank began to make, and how that ended."""

from __future__ import annotations

from msgspec import Struct

from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.state import RankState
from pytracer.trace.events import CommInit
from pytracer.trace.process import Group


class SetUp(Struct, frozen=True):
    rank: int
    began: CommInit
    ended: CommInit | None
    group: Group  # for a split, the parent, all of whose members must call

    @property
    def key(self) -> tuple[str, int]:
        """Equal on all that take part. A process's further devices have a suffix of their own."""
        return self.group.key.partition("/")[0], self.began.split

    @property
    def error(self) -> str:
        return self.ended.text if self.ended else ""

    @property
    def failed_by_itself(self) -> bool:
        return bool(self.error) and classify(self.error) is Failure.OTHER


def set_ups_of(state: RankState) -> list[SetUp]:
    if not (events := state.process.all(CommInit)):
        return []
    groups = state.process.groups
    ends = {event.call: event for event in events if event.state != "began"}
    begun = ((e, e.parent if e.group is None else e.group) for e in events if e.state == "began")
    return [
        SetUp(state.rank, e, ends.get(e.call), groups[id_]) for e, id_ in begun if id_ in groups
    ]


def unfinished_set_ups(state: RankState) -> list[SetUp]:
    """Those that still go on, or failed. A rank that went on to communicate has got over it."""
    if not (set_ups := set_ups_of(state)):
        return []
    last_good_ns = max((s.began.time_ns for s in set_ups if s.ended and not s.error), default=0)
    went_on_ns = max(last_good_ns, state.active_ns if state.failure is None else 0)
    return [
        set_up
        for set_up in set_ups
        if (set_up.error and set_up.ended and set_up.ended.time_ns > went_on_ns)
        or (set_up.ended is None and not (state.process.ending and state.process.ending.clean))
    ]
