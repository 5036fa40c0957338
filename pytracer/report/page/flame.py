"""The last stall stack of every process, merged into one tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pytracer.analysis import wording as say
from pytracer.analysis.model.processes.stack_location import since_fork
from pytracer.common.frames import own_frames, package_of
from pytracer.common.message import N_, _, _n, name_ranks
from pytracer.report.page.roles import Roles
from pytracer.report.page.stacks import without_tracer
from pytracer.report.sightings import Sighting
from pytracer.trace.process import Frame

_DEEPEST = 40
_MOST_BRANCHES = 24

Step = tuple[str, bool, tuple[Frame, ...]]  # a box's text, whether it is the user's, its frames


@dataclass
class _Node:
    processes: list[Sighting] = field(default_factory=list)
    children: dict[Step, _Node] = field(default_factory=dict)


def flame_graph(sightings: list[Sighting], roles: Roles) -> dict[str, Any] | None:
    seen = [one for one in sightings if one.stall_stack]
    # Once there are ranks, a launcher only waits for them.
    has_ranks = any(one.rank is not None for one in sightings)
    shown = [one for one in seen if one.rank is not None or not (has_ranks and one.is_launcher)]
    if not shown:
        return None
    stacks: dict[tuple[tuple[Frame, ...], bool], list[Sighting]] = {}
    for one in shown:
        stacks.setdefault((one.stall_stack, one.works_for is not None), []).append(one)
    root = _Node(shown)
    for (stack, is_worker), processes in stacks.items():
        node = root
        for step in _steps_of_worker(stack) if is_worker else _steps(stack):
            node = node.children.setdefault(step, _Node())
            node.processes += processes
    return {**_to_json(("", False, ()), root, roles), "launchersLeftOut": len(seen) - len(shown)}


def _steps_of_worker(stack: tuple[Frame, ...]) -> list[Step]:
    loads_data = any(frame.function == "_worker_loop" for frame in stack)
    kind = _("DataLoader worker") if loads_data else _("worker process")
    return [(kind, False, ()), *_steps(tuple(since_fork(stack)))]


def _steps(stack: tuple[Frame, ...]) -> list[Step]:
    """A box for each of the user's frames, and one for each run of library frames."""
    frames = without_tracer(stack)
    own = set(own_frames(frames))
    steps: list[Step] = []
    for is_own, grouped in groupby(frames, own.__contains__):
        run = tuple(grouped)
        if is_own or len(run) == 1:
            steps += [(say.place(frame), is_own, (frame,)) for frame in run]
        else:
            count, name = len(run), package_of(run[-1])
            below = _n("({name}, {count} frame)", "({name}, {count} frames)", count, name=name)
            steps.append((f"{say.place(run[-1])} {below}", False, run))
    if len(steps) > _DEEPEST:
        middle = slice(_DEEPEST // 2, 1 - _DEEPEST // 2)
        hidden = tuple(frame for step in steps[middle] for frame in step[2])
        steps[middle] = [(_("{count:,} more frames", count=len(hidden)), False, hidden)]
    return steps


def _to_json(step: Step, node: _Node, roles: Roles) -> dict[str, Any]:
    def named(branch: _Node) -> list[bool]:
        return [p.rank is not None and roles.of(p.rank) == "culprit" for p in branch.processes]

    def precedence(child: tuple[Step, _Node]) -> tuple[bool, bool, int]:
        processes = child[1].processes
        return not any(named(child[1])), all(p.rank is None for p in processes), -len(processes)

    children = sorted(node.children.items(), key=precedence)
    if rest := [p for _step, child in children[_MOST_BRANCHES:] for p in child.processes]:
        others = _("{count} other places, left out", count=len(children) - _MOST_BRANCHES)
        children[_MOST_BRANCHES:] = [((others, False, ()), _Node(rest))]
    return {
        "text": step[0],
        "own": step[1],
        "frames": [str(frame) for frame in step[2][-_DEEPEST:]],
        "who": _name(node.processes),
        "count": len(node.processes),
        "culprit": all(named(node)),
        "children": [_to_json(*child, roles) for child in children],
    }


def _name(processes: list[Sighting]) -> str:
    ranks = [process.rank for process in processes if process.rank is not None]
    others = [process.name for process in processes if process.rank is None]
    owners = [process.works_for for process in processes if process.works_for is not None]
    if others and len(owners) == len(others):
        fields = {"owners": owners}
        others = [
            _n("a worker of {owners:4}", "{count:,} workers of {owners:4}", len(owners), **fields)
        ]
    elif len(others) > 1:
        many = N_("{count:,} other processes") if ranks else N_("{count:,} processes")
        others = [_(many, count=len(others))]
    return _(" and ").join([name_ranks(ranks, 4), *others] if ranks else others)
