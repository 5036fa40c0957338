"""The statements at which two routes can have parted."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.model.paths.conditions import Depends, depends_of
from pytracer.analysis.model.paths.control_flow import (
    Branch,
    ControlFlow,
    Node,
    leading_to,
    reached,
)
from pytracer.analysis.model.paths.parting import Parting, Routes
from pytracer.analysis.model.paths.route import Path
from pytracer.analysis.model.paths.source import Source
from pytracer.trace.vocabulary import Landmark, Op

LOOPS = (ast.For, ast.AsyncFor, ast.While)
# A line with one of these alone can be passed in silence: under no_sync, or while accumulating.
_NOT_EVERY_TIME = (Landmark.FORWARD, Landmark.ZERO_GRAD)


class Fork(Struct, frozen=True):
    branch: Branch
    depends: Depends
    entered: int  # the side that went into its body: 0 for the odd rank
    is_dated: bool = True  # False if it can be taken without leaving a trace, at any earlier time
    ran_dry: bool = False  # the other side's data came to its end

    @property
    def is_loop(self) -> bool:
        return isinstance(self.branch.statement, LOOPS)

    def encloses(self, path: Path, arm: str = "body") -> bool:
        *context, own = self.branch.path
        body = getattr(self.branch.statement, arm, None)
        if not isinstance(body, list) or not body or list(path[: len(context)]) != context:
            return False
        lines = range(body[0].lineno, body[-1].end_lineno + 1)
        return any(f.function == own.function and f.line in lines for f in path[len(context) :][:1])


class Forks:
    def __init__(self, routes: Routes, source: Source):
        self._routes, self._source = routes, source
        self._flow = ControlFlow(source, (stop.path for stop in routes.stops))

    def at(self, parting: Parting) -> list[Fork]:
        odd, usual = (self._routes.stop(side, index) for side, index in enumerate(parting.after))
        if odd.path != usual.path:
            optional = {
                s.path
                for s in self._routes.stops
                if s.landmark in _NOT_EVERY_TIME or s.op == Op.STEP
            }
            return self._between(parting, set()) or self._between(parting, optional)
        loops = [Fork(loop, Depends.LOCAL_VALUE, 0) for loop in self._flow.loops]
        if {odd.landmark, usual.landmark} == {Landmark.BATCH, Landmark.DATA_END}:
            entered = int(usual.landmark is Landmark.BATCH)
            own = (loop for loop in loops if _is_header(loop.branch, odd.path))
            return [replace(loop, entered=entered, ran_dry=True) for loop in own]
        around = [loop.branch for loop in loops if loop.encloses(odd.path)]
        if odd.label == usual.label or not around or odd.path not in self._flow.stops:
            return []
        # One line served different modules, so one side skipped it in a round of its loop.
        loop = self._flow.loops[max(around, key=lambda own: (len(own.path), own.path[-1].line))]
        targets = self._flow.stops[odd.path], loop

        def passes(node: Node) -> bool:
            return not node.paths and node is not loop

        return [
            replace(fork, entered=-1)
            for fork in self._deciding(loop.successors[:1], targets, passes)
        ]

    def _between(self, parting: Parting, optional: set[Path]) -> list[Fork]:
        routes, stops = self._routes, self._flow.stops
        starts: list[Node] = []
        targets = []
        passed: set[Path] = set()  # on either side: a harmless detour must decide nothing
        for side, (before, after) in enumerate(zip(parting.before, parting.after, strict=True)):
            target = stops.get(routes.stop(side, after).path)
            last = (
                stops.get(routes.stop(side, before).path)
                if before >= 0
                else Node([self._flow.entry])
            )
            if target is None or last is None:
                return []
            own, other = (routes.stop(s, parting.after[s]).path for s in (side, 1 - side))
            calls_back = other[: len(own)] == own  # a framework that runs the user's hooks
            if last is target and not (calls_back or self._begins_a_visit(side, after)):
                return []
            passed |= {routes.stop(side, index).path for index in range(before + 1, after)}
            starts += last.successors
            targets.append(target)
        found = self._deciding(starts, targets, partial(_can_pass, passed, optional))
        # That a loop may run no round at all fits any skipped call, and is seldom the reason.
        last_path = routes.stop(0, parting.before[0]).path if parting.before[0] >= 0 else ()
        likely = [fork for fork in found if not fork.is_loop or fork.encloses(last_path)]
        return likely if any(fork.depends for fork in likely) else found

    def _begins_a_visit(self, side: int, index: int) -> bool:
        """Or else a library went on within one line, and the user's code had no say."""
        ids, stops = self._routes.both[side].ids, self._routes.stops
        earlier = np.unique(np.append(-1, ids[:-1])[ids == ids[index]]).tolist()
        return any(id_ < 0 or stops[id_].path != stops[ids[index]].path for id_ in earlier)

    def _deciding(
        self,
        starts: Sequence[Node],
        targets: Sequence[Node],
        passes: Callable[[Node], bool],
    ) -> list[Fork]:
        ways = reached(starts, passes)
        shared = set.intersection(*(leading_to(target, ways, passes) for target in targets))
        found: dict[Branch, Fork] = {}
        for node, branch in ((own, own.branch) for own in ways if own.branch and own in shared):
            # A way that only comes round to the same test decides nothing.
            others = [own for own in ways if own is not node]
            odd, usual = (leading_to(target, others, passes) for target in targets)
            for one, other in permutations(node.successors, 2):
                if one in odd and other in usual and not (one in usual and other in odd):
                    depends, entered = depends_of(branch, self._source), one is node.successors[0]
                    fork = Fork(branch, depends, int(not entered), _is_dated(node, branch, passes))
                    found.setdefault(branch, fork)
        return list(found.values())


def _is_dated(node: Node, branch: Branch, passes: Callable[[Node], bool]) -> bool:
    """Or else a rank can go round the loop that it is in without any stop."""

    def goes_on(own: Node) -> bool:
        loop = own.branch and Fork(own.branch, Depends.LOCAL_VALUE, 0)
        return passes(own) and not (loop and loop.is_loop and not loop.encloses(branch.path))

    return isinstance(branch.statement, LOOPS) or node not in reached(node.successors, goes_on)


def _can_pass(passed: set[Path], optional: set[Path], node: Node) -> bool:
    return not node.paths.isdisjoint(passed) or node.paths <= optional


def _is_header(loop: Branch, path: Path) -> bool:
    source = getattr(loop.statement, "iter", None)
    if source is None or path[: len(loop.path) - 1] != loop.path[:-1] or len(path) < len(loop.path):
        return False
    frame = path[len(loop.path) - 1]
    return (
        frame.function == loop.path[-1].function
        and loop.path[-1].line <= frame.line <= source.end_lineno
    )
