"""Finds, among one rank's calls, the one that the verdict is about."""

from __future__ import annotations

import numpy as np

from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.model.state import GroupState, MessageClash, RankState
from pytracer.report.activity import Activity, Status
from pytracer.trace.calls import Column
from pytracer.trace.vocabulary import Flag, Op


def fault_row(
    verdict: Finding, group: GroupState | None, state: RankState, activity: Activity
) -> int | None:
    """A row of `activity.calls`. `group` is the verdict's."""
    calls = activity.calls
    if verdict.kind is Kind.HEALTHY:
        return None
    if verdict.kind is Kind.MISMATCH:
        found = _mismatched(verdict, group, state, activity)
    elif state.holding_waits:
        found = calls["call"] == state.holding_waits[0].call.call
    else:
        troubled = (activity.status == Status.UNFINISHED) | (activity.status == Status.FAILED)
        found = troubled & _holds_position(activity)
    return int(np.argmax(found)) if found.any() else None


def message_clash(verdict: Finding, group: GroupState) -> MessageClash | None:
    """Messages are numbered apart from collectives, so a position does not say which it is."""
    pairs = ((clash, {clash.sender, clash.receiver}) for clash in group.message_clashes)
    return next((clash for clash, ends in pairs if ends == set(verdict.suspects)), None)


def _mismatched(
    verdict: Finding, group: GroupState | None, state: RankState, activity: Activity
) -> Column:
    calls = activity.calls
    if group is None or state.rank not in group.members:
        return np.zeros(0, bool)
    here = (calls["group"] == group.members[state.rank].group_id) & (calls["seq"] == verdict.seq)
    if clash := message_clash(verdict, group):
        ends = {clash.sender: clash.send_id, clash.receiver: clash.recv_id}
        return np.asarray(calls["call"] == ends.get(state.rank, 0))
    return np.asarray(here & (calls["op"] <= Op.COALESCED) & _holds_position(activity))


def _holds_position(activity: Activity) -> Column:
    return np.asarray(activity.calls["flags"] & Flag.REJECTED.value == 0)
