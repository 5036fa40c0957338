"""Where two ranks' routes first differ in a way that was never made up for.

Different call sites are legal, so this only explains a fault that a rule has found.
"""

import random
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from pytracer.analysis.model import GroupState
from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.paths.route import Route, Stop
from pytracer.trace.calls import Column
from pytracer.trace.vocabulary import Landmark, Op

_HASH_SEED = 0
_FIRST_FEW = 2048
# A job may accumulate more batches on some ranks, under no_sync. It never takes more steps there.
_MAY_VARY = (Landmark.BATCH, Landmark.BACKWARD, Landmark.DATA_END)


class Parting(Struct, frozen=True):
    """Each pair has the odd rank's value first. Indices are into the routes."""

    before: tuple[int, int]  # the last stop that they share, or -1
    after: tuple[int, int]  # where each went next
    is_slip: bool  # their collectives went on matching for a while


class Routes:
    def __init__(
        self,
        job: Alignment,
        ranks: Sequence[int],
        groups: Sequence[GroupState],
        seq: int,
        whole: bool,
    ):
        known: dict[Stop, int] = {}
        self.odd, self.usual = self.both = [
            Route(
                job.ranks[rank], job.history_of(groups[0].members[rank], seq, whole), groups, known
            )
            for rank in ranks
        ]
        self.stops, self.seq = list(known), seq
        self.start = max(route.last_gap(seq) for route in self.both)
        odd, usual = (np.bincount(r.ids, minlength=len(known)) > 0 for r in self.both)
        self.shared = odd & usual
        # What only one rank ever does matters only if it communicates, now or later.
        quiet = [s.op >= Op.STEP and s.landmark is not Landmark.SYNCED_METRIC for s in self.stops]
        self._matters = self.shared | ~np.array(quiet, bool)
        loops = {stop.path for stop, id_ in known.items() if self.shared[id_]}
        self._matters |= np.array(
            [s.landmark is Landmark.DATA_END and s.path in loops for s in known], bool
        )
        self._positions = np.arange(max(self.start, 1), seq)
        self._anchors = [self._indices(route) for route in self.both]
        self.is_comparable = all(len(own) == len(self._positions) for own in self._anchors)
        self.is_comparable &= self.start < seq and all(stop.path for stop in self.stops)

    def stop(self, side: int, index: int) -> Stop:
        return self.stops[int(self.both[side].ids[index])]

    def count(self, side: int, until: int, stop: Stop) -> int:
        """How often that side made this stop before the index."""
        ids = self.both[side].ids[self.both[side].index_of(self.start) + 1 : until]
        return int((ids == self.stops.index(stop)).sum()) if stop in self.stops else 0

    @property
    def may_have_slipped_sooner(self) -> bool:
        """They are out of step where the calls that were read begin."""
        if not self.start or not self.is_comparable:
            return bool(self.start)
        odd, usual = (
            r.steps[a[:_FIRST_FEW]] for r, a in zip(self.both, self._anchors, strict=True)
        )
        return not (self._begins_alike and (odd == usual).all())

    @property
    def _begins_alike(self) -> bool:
        odd, usual = (r.ids[a[:_FIRST_FEW]] for r, a in zip(self.both, self._anchors, strict=True))
        return bool(((odd == usual) | ~self.shared[odd] | ~self.shared[usual]).all())

    def first_parting(self) -> Parting | None:
        counted = np.array([stop.op >= Op.STEP for stop in self.stops]) & self._matters
        may_vary = np.array([stop.landmark in _MAY_VARY for stop in self.stops])
        anchor = self._last_in_step(counted & ~may_vary)
        if anchor == len(self._positions) - 1:
            anchor = self._last_in_step(counted)
        return self._parting_after(anchor)

    def _last_in_step(self, counted: Column) -> int:
        """Counts also agree by chance within a step, so both must end one to show it."""
        agree = self._alike & self._counts_agree(counted)
        steps = np.array([stop.op == Op.STEP for stop in self.stops], np.int64)
        odd, usual = (np.diff(total, prepend=0) > 0 for total in self._totals(steps))
        shown = agree & odd & usual if steps.any() else agree
        since = int(np.flatnonzero(shown).max(initial=0))
        return since + int(np.argmin(np.append(agree[since:], False))) - 1

    def last_parting(self) -> Parting | None:
        """Since the last collective that both made, if they made it at one place."""
        return self._parting_after(len(self._positions) - 1) if self._alike[-1:].all() else None

    def batches_ahead(self) -> int:
        """Of the odd rank, at the last collective that both made."""
        batches = np.array([stop.landmark is Landmark.BATCH for stop in self.stops]) & self.shared
        odd, usual = self._totals(batches.astype(np.int64))
        return int(odd[-1] - usual[-1]) if len(odd) else 0

    @cached_property
    def _alike(self) -> Column:
        """By position: whether both came from one place, or from two that belong together."""
        odd, usual = (route.ids[own] for route, own in zip(self.both, self._anchors, strict=True))
        same = odd == usual
        pairs = np.minimum(odd, usual) * len(self.stops) + np.maximum(odd, usual)
        proved_harmless = pairs[: np.flatnonzero(same).max(initial=0)]
        apart = ~self.shared[odd] & ~self.shared[usual]
        return np.asarray(same | apart | np.isin(pairs, proved_harmless))

    def _indices(self, route: Route) -> Column:
        return np.flatnonzero((route.seqs >= max(self.start, 1)) & (route.seqs < self.seq))

    def _totals(self, weights: Column) -> list[Column]:
        totals = [
            np.cumsum(weights[r.ids])[a] for r, a in zip(self.both, self._anchors, strict=True)
        ]
        return [own - own[:1] if self.start else own for own in totals]

    def _counts_agree(self, counted: Column) -> Column:
        draw = random.Random(_HASH_SEED).randrange  # numpy's generators are slow to import
        weights = np.array([draw(1, 1 << 40) for _ in self.stops], np.int64)
        odd, usual = self._totals(weights * counted)
        return np.asarray(odd == usual)

    def _parting_after(self, anchor: int) -> Parting | None:
        starts = [int(own[anchor]) if anchor >= 0 else -1 for own in self._anchors]
        rest = [np.flatnonzero(self._matters[route.ids]) for route in self.both]
        rest = [own[own > start] for own, start in zip(rest, starts, strict=True)]
        length = min(map(len, rest))
        differs = self.odd.ids[rest[0][:length]] != self.usual.ids[rest[1][:length]]
        if not differs.any():
            return None
        at = int(np.argmax(differs))
        before = (int(rest[0][at - 1]), int(rest[1][at - 1])) if at else (starts[0], starts[1])
        after = int(rest[0][at]), int(rest[1][at])
        if any(
            route.seqs[: index + 1].max(initial=0) >= self.seq
            for route, index in zip(self.both, before, strict=True)
        ):
            return None
        return Parting(
            before, after, len(self._positions) > 0 and bool(after[0] <= self._anchors[0][-1])
        )
