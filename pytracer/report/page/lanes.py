"""Folds like ranks into lanes."""

from __future__ import annotations

import signal
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.model.state import RankState, Wait
from pytracer.common.message import N_, _
from pytracer.report.activity import Activity, Stretch, has_crashed
from pytracer.report.page.roles import ROLES, Roles
from pytracer.trace.vocabulary import Op

_MOST_LANES = 16
_MOST_LANES_BY_WAIT = 8


class _Likeness(NamedTuple):
    """From the coarsest to the finest. Lanes use as much of it as keeps them few."""

    role: tuple[str, int | None]
    waits_in: str
    state: tuple[str, str]
    history: int
    in_full: str
    peers: int  # so that the stages of a short pipeline are drawn apart


class Lanes:
    def __init__(self, roles: Roles):
        self._roles = roles
        self._ranks: dict[_Likeness, list[int]] = defaultdict(list)
        self._kinds: set[object] = set()

    def add(self, state: RankState, activity: Activity, stalls: list[Stretch]) -> bool:
        """Returns whether the rank is the first of its kind, and so may speak for a lane."""
        calls = activity.calls
        # Peers differ between ranks that do the same thing in different groups.
        marks = np.where(calls["op"] <= Op.COALESCED, activity.signatures, calls["op"])
        wait = None if state.left_cleanly else next(iter(state.holding_waits), None)
        stall = stalls[-1].name if stalls and not stalls[-1].ended_ns else ""
        key = _Likeness(
            self._roles.folding_key(state.rank),
            str(wait.call.op) if wait and not has_crashed(state) else "",
            (_last_state(state, wait, stall), stall),
            hash((marks.tobytes(), calls["group"].tobytes(), activity.status.tobytes())),
            _last_state(state, wait, stall, in_full=True),
            hash(frozenset(calls["peer"][np.isin(calls["op"], (Op.SEND, Op.RECV))].tolist())),
        )
        self._ranks[key].append(state.rank)
        is_new = key[:-1] not in self._kinds
        self._kinds.add(key[:-1])
        return is_new

    def to_json(self) -> dict[str, Any]:
        for depth in (6, 5, 4, 3, 2, 1):
            lanes: dict[object, list[_Likeness]] = defaultdict(list)
            for key in self._ranks:
                lanes[key[:depth]].append(key)
            folded = sum(keys[0].role[1] is None for keys in lanes.values())
            if folded <= (_MOST_LANES_BY_WAIT if depth >= 5 else _MOST_LANES):
                break
        ordered = sorted(lanes.values(), key=lambda keys: ROLES.index(keys[0].role[0]))
        return {"lanes": [self._lane(keys) for keys in ordered], "foldedLoosely": depth < 4}

    def _lane(self, keys: list[_Likeness]) -> dict[str, Any]:
        ranks = sorted(rank for key in keys for rank in self._ranks[key])
        wordings = (
            {key.in_full for key in keys},
            {key.state[0] for key in keys},
            {key.waits_in and _("in {call}", call=key.waits_in) for key in keys},
        )
        return {
            "ranks": ranks,
            "role": keys[0].role[0],
            "state": next((own.pop() for own in wordings if len(own) == 1), _("in various states")),
        }


def _call(wait: Wait, in_full: bool) -> str:
    call, group = wait.call, wait.group
    if call.op.is_point_to_point:
        if not in_full or (rank := group.rank_at(call.peer)) is None:
            return str(call.op)
        return _(
            N_("send to {peer}") if call.op == Op.SEND else N_("recv from {peer}"), peer=[rank]
        )
    op = _("collective") if call.op == Op.UNKNOWN else call.op
    if group.group.is_default or not in_full:
        return f"{op} #{call.seq}"
    return _("{op} #{seq} of {group}", op=op, seq=call.seq, group=say.group(group, briefly=True))


def _last_state(state: RankState, wait: Wait | None, stall: str, in_full: bool = False) -> str:
    ending = state.process.ending
    if wait and ending and has_crashed(state) and not wait.failure:
        name = next((own.name for own in signal.Signals if own == ending.code), ending.code)
        return _("died of {signal} in {call}", signal=name, call=_call(wait, in_full))
    if wait:
        template = N_("failed in {call}") if wait.failure else N_("waits in {call}")
        return _(template, call=_call(wait, in_full))
    if state.in_setup and state.phase:
        return _("in {call}", call=state.phase.name)
    if stall and (ending is None or ending.how in ("signal", "vanished")):
        return stall
    if ending and ending.how in ("signal", "vanished") and state.is_long(state.idle_ns):
        return _("went silent, and was ended later")
    return say.first_line(say.ending(ending), 60) if ending else ""
