"""Folds like ranks into lanes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from pytracer.analysis.describe import describe_ending, first_line
from pytracer.analysis.matching import signatures
from pytracer.analysis.state import RankState
from pytracer.ranges import name_ranks
from pytracer.report.activity import Activity, Stretch
from pytracer.report.page.roles import ROLES, Roles
from pytracer.trace.vocabulary import Op

_MOST_LANES = 16

# From the coarsest to the finest: the role, what it waits in, its last state, all of its calls.
Likeness = tuple[tuple[str, int | None], str, tuple[str, str], int]


class Lanes:
    def __init__(self, roles: Roles):
        self._roles = roles
        self._ranks: dict[Likeness, list[int]] = defaultdict(list)

    def add(self, state: RankState, activity: Activity, stalls: list[Stretch]) -> bool:
        """Returns whether the rank is the first of its kind, and so may speak for a lane."""
        calls = activity.calls
        # Peers and roots differ between ranks that do the same thing in different groups.
        marks = np.where(calls["op"] <= Op.COALESCED, signatures(calls), calls["op"])
        history = hash(np.concatenate([marks, calls["group"], activity.status]).tobytes())
        holding = state.holding_waits
        key = (
            self._roles.folding_key(state.rank),
            f"in {holding[0].call.op}" if holding else "",
            (_last_state(state), stalls[-1].name if stalls else ""),
            history,
        )
        self._ranks[key].append(state.rank)
        return len(self._ranks[key]) == 1

    def to_json(self) -> dict[str, Any]:
        for depth in (4, 3, 2, 1):
            lanes: dict[object, list[Likeness]] = defaultdict(list)
            for key in self._ranks:
                lanes[key[:depth]].append(key)
            if sum(keys[0][0][1] is None for keys in lanes.values()) <= _MOST_LANES:
                break
        ordered = sorted(lanes.values(), key=lambda keys: ROLES.index(keys[0][0][0]))
        return {"lanes": [self._lane(keys) for keys in ordered], "foldedLoosely": depth < 4}

    def _lane(self, keys: list[Likeness]) -> dict[str, Any]:
        ranks = sorted(rank for key in keys for rank in self._ranks[key])
        states = {key[2][0] for key in keys}
        return {
            "ranks": ranks,
            "who": name_ranks(ranks, 3),
            "role": keys[0][0][0],
            "state": states.pop() if len(states) == 1 else "in various states",
        }


def _last_state(state: RankState) -> str:
    ending = state.process.ending
    if state.holding_waits and not state.left_cleanly:
        wait = state.holding_waits[0]
        op = "collective" if wait.call.op == Op.UNKNOWN else wait.call.op
        position = "" if wait.call.op.is_point_to_point else f" #{wait.call.seq}"
        return f"{'failed' if wait.failure else 'held'} in {op}{position}"
    if state.in_setup and state.phase:
        return f"in {state.phase.data.get('name')}"
    if ending and ending.how in ("signal", "vanished") and state.is_long(state.idle_ns):
        return "went silent, and was ended later"
    return first_line(describe_ending(ending), 60) if ending else ""
