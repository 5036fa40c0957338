"""A rank's new_group calls by their number, which torch makes the group's name."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from pytracer.common.ranges import MAX_RANKS, first_and_shape, shifted
from pytracer.trace.calls import Column
from pytracer.trace.events import NewGroups, Phase
from pytracer.trace.process import Process

_UNKNOWN = 0


class GroupsMade:
    """Since the latest init_process_group. The disk cap may have dropped some in the middle."""

    def __init__(self, process: Process):
        self.calls: list[Phase] = []  # the latest first, without those that were folded
        since_ns = 0
        for phase in process.backwards(Phase):
            if phase.name == "init_process_group":
                since_ns = phase.time_ns
                break
            if (phase.name, phase.state) == ("new_group", "began"):
                self.calls.append(phase)
        self._counted = {call.ordinal: call for call in self.calls[::-1] if not call.local}
        self._series = [own for own in process.all(NewGroups) if own.time_ns >= since_ns]
        self.count = self.calls[0].ordinal if self.calls else 0

    def at(self, ordinal: int) -> Phase | None:
        for series in () if ordinal in self._counted else self._series:
            steps, rest = divmod(ordinal - series.ordinal, series.every)
            if rest == 0 and 0 <= steps < series.count:
                ranks = shifted(series.ranks, steps * series.shift)
                call = Phase(name="new_group", state="began", ordinal=ordinal, ranks=ranks)
                return replace(call, site=series.site, time_ns=series.time_ns)
        return self._counted.get(ordinal)

    def codes(self, through: int) -> Column:
        """By ordinal, a number that is equal for equal ranks."""
        codes = np.full(through + 1, _UNKNOWN, np.int64)
        for series in self._series:
            own = codes[series.ordinal :: series.every][: series.count]
            own[:] = _code(series.ranks) + series.shift * np.arange(len(own))
        for ordinal, call in self._counted.items():
            if 0 < ordinal <= through:
                codes[ordinal] = _code(call.ranks)
        return codes


def first_difference(ranks: Iterable[GroupsMade], through: int) -> int | None:
    """The first call in which two of them made different groups."""
    through = min(max(through, 0), MAX_RANKS)
    known, first = np.full(through + 1, _UNKNOWN, np.int64), None
    for made in ranks:
        own = made.codes(through)
        known = np.where(known[: through + 1] == _UNKNOWN, own, known[: through + 1])
        if len(differing := np.flatnonzero((own != known) & (own != _UNKNOWN))):
            first = through = int(differing[0])
    return first


@lru_cache(maxsize=1 << 14)
def _code(ranks: str) -> int:
    """A shift of the ranks shifts it by as much."""
    first, shape = first_and_shape(ranks)
    return (hash(f"({shape})") >> 2) + first
