"""Waits in destroy_process_group, which on an accelerator returns only with the rank's peers."""

from __future__ import annotations

from collections.abc import Iterable

from pytracer.analysis.state import GroupState, RankState, Wait
from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import Op


def add_teardown_waits(groups: Iterable[GroupState], ranks: dict[int, RankState]) -> None:
    destroying = [state for state in ranks.values() if state.is_destroying and state.on_accelerator]
    worlds = [group for group in groups if group.group.description == "default_pg"]
    for state in destroying:
        world = next((group for group in reversed(worlds) if state.rank in group.members), None)
        if world is None or state.phase is None or state.holding_waits:
            continue
        call = Call(
            op=Op.COMM_DESTROY,
            issued_ns=state.phase.time_ns,
            group=world.members[state.rank].group_id,
            site=int(state.phase.data.get("site", 0)),
        )
        waited = max(0, state.until_ns - call.issued_ns)
        state.waits.append(
            Wait(state.rank, world, call, True, False, waited, state.is_long(waited))
        )
