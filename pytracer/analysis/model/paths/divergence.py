"""Why two ranks are at odds at a position: the fork in their code, and the step."""

import ast
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.model import GroupState
from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.paths.conditions import Depends
from pytracer.analysis.model.paths.forks import Fork, Forks
from pytracer.analysis.model.paths.parting import Parting, Routes
from pytracer.analysis.model.paths.route import Path, Stop
from pytracer.analysis.model.paths.source import Source, differing_files, digests_of
from pytracer.trace.events import Frame
from pytracer.trace.vocabulary import Landmark, Op


class OtherCode(NamedTuple):
    """The first line of a function that one rank has and the other has not."""

    file: str
    line: int
    text: str
    side: int


class Divergence(Struct, frozen=True):
    routes: Routes
    parting: Parting
    step: int | None
    fork: Fork | None = None  # if the evidence singles one out
    candidates: Sequence[Fork] = ()
    other_code: OtherCode | None = None
    is_sure: bool = True  # False if the slip may be harmless, and the fault its own

    @property
    def explains(self) -> bool:
        return self.is_sure and bool(self.fork or self.other_code or self.parting.is_slip)

    def next_stop(self, side: int) -> Stop:
        return self.routes.stop(side, self.parting.after[side])

    def next_exchange(self, side: int) -> int:
        """The index of that side's first stop from there on that communicates."""
        start, ids = self.parting.after[side], self.routes.both[side].ids
        telling = (None, Landmark.BACKWARD, Landmark.SYNCED_METRIC)
        speaks = np.array([s.landmark in telling and s.op != Op.STEP for s in self.routes.stops])
        return start + int(np.argmax(speaks[ids[start:]]))


def find_divergence(
    job: Alignment, ranks: Sequence[int], groups: Sequence[GroupState], seq: int
) -> Divergence | None:
    """`ranks` are the odd one and a usual one, and `seq` is a position of the first group."""
    if not all(job.ranks[rank].process.sees.life and rank in groups[0].members for rank in ranks):
        return None
    routes = Routes(job, ranks, groups, seq, whole=False)
    if routes.may_have_slipped_sooner:
        routes = Routes(job, ranks, groups, seq, whole=True)
    if not routes.is_comparable or (parting := routes.first_parting()) is None:
        return None
    found = Divergence(routes, parting, _step(routes, parting))
    paths = [
        routes.stop(s, i).path
        for pair in (parting.after, parting.before)
        for s, i in enumerate(pair)
        if i >= 0
    ]
    changed = differing_files(*(digests_of(route.process) for route in routes.both))
    if frames := [frame for path in paths for frame in reversed(path) if frame.file in changed]:
        other = None if _is_one_call(routes) else _other_code(routes, frames)
        return other and replace(found, other_code=other)
    forks = Forks(routes, Source(*(route.process for route in routes.both)))
    candidates = forks.at(parting)
    if _is_one_call(routes):  # then its arguments differ, perhaps only since the ranks have slipped
        return replace(found, candidates=candidates, is_sure=False) if parting.is_slip else None
    if parting.is_slip and (last := routes.last_parting()):
        known = {fork.branch for fork in candidates}
        late = [
            f for f in forks.at(last) if f.branch not in known and _stands_alone(routes, last, f)
        ]
        if any(fork.depends > Depends.EXCEPTION or fork.ran_dry for fork in late):
            parting, candidates = last, late
        elif late:
            return replace(found, candidates=[*candidates, *late], is_sure=False)
    fork = _singled_out(routes, parting, candidates)
    step = _step(routes, parting, fork)
    return Divergence(routes, parting, step, fork, () if fork else candidates)


def _is_one_call(routes: Routes) -> bool:
    odd, usual = (route.index_of(routes.seq) for route in routes.both)
    alike = min(odd, usual) >= 0 and routes.odd.ids[odd] == routes.usual.ids[usual]
    places = (
        [f.line for f in route.stack(at)]
        for route, at in zip(routes.both, (odd, usual), strict=True)
    )
    return bool(alike) and next(places) == next(places)


def _stands_alone(routes: Routes, parting: Parting, fork: Fork) -> bool:
    """Ranks that have slipped also reach the ends of their loops and intervals apart."""
    if not fork.ran_dry:
        return fork.depends > Depends.LOCAL_VALUE or (bool(fork.depends) and not fork.is_loop)
    batch = routes.stop(fork.entered, parting.after[fork.entered])
    drawn = [routes.count(side, parting.after[side] + 1, batch) for side in (0, 1)]
    return drawn[fork.entered] > drawn[1 - fork.entered]


def _singled_out(routes: Routes, parting: Parting, forks: Sequence[Fork]) -> Fork | None:
    """A test of the rank parts the ranks whatever else lies on the way."""
    fitting = [f for f in forks if f.depends is Depends.RANK] or [f for f in forks if f.depends]
    # The test inside a decorator says more than its name.
    fitting = [f for f in fitting if not isinstance(f.branch.statement, ast.expr)] or fitting
    if len(fitting) != 1:
        return None
    if routes.start and fitting[0].is_loop and fitting[0].depends <= Depends.LOCAL_VALUE:
        # Old records are missing, and the ranks may have slipped among those.
        stop = routes.stop(0, parting.after[0])._replace(landmark=Landmark.DATA_END)
        return fitting[0] if routes.count(0, parting.after[0], stop) else None
    return fitting[0]


def _step(routes: Routes, parting: Parting, fork: Fork | None = None) -> int | None:
    route, index = routes.odd, parting.after[0]
    if (
        fork
        and not fork.is_dated
        and fork.depends is not Depends.RANK
        and fork.entered >= 0
        and _may_be_earlier(routes, parting)
    ):
        return None
    if (
        fork
        and fork.entered == 0
        and fork.encloses(routes.stop(0, index).path)
        and not routes.shared[route.ids[index]]
    ):
        index = int(np.argmax(route.ids == route.ids[index]))  # it may have got away with it before
    step, ends = int(route.steps[index]), np.flatnonzero(route.calls["op"][:index] == Op.STEP)
    place = routes.stop(0, parting.before[0]).path if parting.before[0] >= 0 else ()
    if fork and not isinstance(fork.branch.statement, ast.ExceptHandler):
        place = fork.branch.path
    if len(ends) and _comes_after(place, routes.stop(0, int(ends[-1])).path):
        step -= 1  # what follows the optimizer in the loop belongs to the step that it ended
    return step or None


def _may_be_earlier(routes: Routes, parting: Parting) -> bool:
    """A silent skip shows only when its loop ends, or a counter comes due."""
    return (
        not all(
            routes.shared[route.ids[index]]
            for route, index in zip(routes.both, parting.after, strict=True)
        )
        or parting.is_slip
    )


def _comes_after(one: Path, other: Path) -> bool:
    a, b = next(((a, b) for a, b in zip(one, other, strict=False) if a != b), (other[0], other[0]))
    return (a.file, a.function) == (b.file, b.function) and a.line > b.line


def _other_code(routes: Routes, frames: Sequence[Frame]) -> OtherCode | None:
    sources = [Source(route.process) for route in routes.both]
    for frame in frames:
        versions = [source.named(frame) for source in sources]
        if all(len(own) == 1 for own in versions):
            lines = [
                [(n, t) for n, t in enumerate(own.code.split("\n"), own.line) if t.strip()]
                for (own,) in versions
            ]
            for pair in zip_longest(*lines, fillvalue=(0, "")):
                if pair[0][1] != pair[1][1]:
                    side = int(len(lines[1]) > len(lines[0]) or not pair[0][0])
                    return OtherCode(versions[side][0].file, *pair[side], side)
    return None
