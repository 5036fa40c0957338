"""Everything that the page shows, gathered in one pass over the ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Kind
from pytracer.analysis.model import Diagnosis
from pytracer.analysis.model.state import GroupState, RankState
from pytracer.analysis.model.timing.bandwidth import Bandwidth, Rate
from pytracer.analysis.model.timing.clocks import Clock, estimate_clocks, offsets_by_rank
from pytracer.common.message import name_ranks
from pytracer.common.progress_bars import counted
from pytracer.report.activity import Activity, Status, activity_of, origin_of, stalls_of
from pytracer.report.anonymous import Aliases
from pytracer.report.page.alignment import MOST_GROUPS, Alignment, choose_groups
from pytracer.report.page.fault import fault_row
from pytracer.report.page.flame import flame_graph
from pytracer.report.page.history import calls_to_draw, step_plot
from pytracer.report.page.lanes import Lanes
from pytracer.report.page.progress import Progress, progress_in
from pytracer.report.page.rank_data import RankData
from pytracer.report.page.rank_map import rank_map
from pytracer.report.page.roles import Roles
from pytracer.report.page.stacks import StackTable
from pytracer.report.page.waits import wait_picture
from pytracer.report.sightings import Sightings
from pytracer.trace.calls import Calls
from pytracer.trace.vocabulary import DTYPE_BYTES, Dtype, Op, ReduceOp

# These keep the file small enough to attach to a report.
_CALLS_FOR_ALL = 400_000
_CALLS_FOR_SPEAKERS = 100_000  # for the ranks that stand for a lane, and again for named ranks
_MOST_FOR_A_SPEAKER = 25_000
_FEWEST_CALLS = 16


@dataclass(frozen=True)
class Content:
    data: dict[str, Any]  # for the scripts
    clocks: list[Clock]
    rates: list[Rate]
    progress: list[Progress]
    ranks_seen: int


def gather(diagnosis: Diagnosis, aliases: Aliases) -> Content:
    gatherer = _Gatherer(diagnosis, aliases)
    for state in counted(gatherer.seen.states.values(), "drawing", "rank"):
        gatherer.add(state)
    return Content(
        aliases.data(gatherer.to_json()),
        [replace(clock, host=aliases.text(clock.host)) for clock in gatherer.clocks],
        gatherer.bandwidth.rates(),
        [row._replace(group=aliases.text(row.group)) for row in gatherer.progress()],
        len(gatherer.seen.states),
    )


class _Gatherer:
    def __init__(self, diagnosis: Diagnosis, aliases: Aliases):
        self._diagnosis, self._aliases = diagnosis, aliases
        self._job, self._report = job, report = diagnosis.job, diagnosis.report
        self.clocks = estimate_clocks(job.trace.ranks, job.samples)
        self.bandwidth = Bandwidth()
        self.seen = Sightings(job)
        self._offsets = offsets_by_rank(self.clocks, self.seen.states)
        self._origin_ns = origin_of(self.seen.states, self._offsets)
        self._roles = Roles(report)
        self._lanes = Lanes(self._roles)
        self._stacks = StackTable()
        self._groups = {group.group.key: group for group in job.groups}
        self._numbers = {group: number for number, group in enumerate(job.groups)}
        self._fault_group = self._groups.get(
            report.verdict.group.key if report.verdict.group else ""
        )
        self._aligned = choose_groups(job, report.verdict, self._roles)
        self._alignments = {
            group: Alignment(group, report.verdict, self._roles)
            for group in self._aligned[:MOST_GROUPS]
        }
        self._spare_calls = {True: _CALLS_FOR_SPEAKERS, False: _CALLS_FOR_SPEAKERS}
        self._ranks: dict[int, dict[str, Any]] = {}
        self._ops: set[int] = set()

    def add(self, state: RankState) -> None:
        process, calls = state.process, self._calls_of(state)
        joined = process.groups if state.rank in self._job.ranks else {}
        groups = {id_: self._groups[group.key] for id_, group in joined.items()}
        activity = activity_of(state, calls)
        for group in self._alignments.keys() & groups.values():
            self._alignments[group].add(group.members[state.rank], activity)
        if process.sees.life:
            self.bandwidth.add(calls, groups, self._offsets[state.rank])
        if self._origin_ns is not None:
            self._add_timeline(state, activity, groups, self._origin_ns + self._offsets[state.rank])

    def progress(self) -> list[Progress]:
        is_healthy = self._report.verdict.kind is Kind.HEALTHY
        return [] if is_healthy else progress_in(self._job, self._aligned[:MOST_GROUPS])

    def _calls_of(self, state: RankState) -> Calls:
        most = self._share
        if self._roles.stands_alone(state.rank) or len(self._ranks) < 2:
            most += _MOST_FOR_A_SPEAKER
        member = self._fault_group and self._fault_group.members.get(state.rank)
        seq = self._report.verdict.seq
        return calls_to_draw(state, most, (member, seq) if member and seq else None)

    @property
    def _share(self) -> int:
        return max(_CALLS_FOR_ALL // len(self.seen.states), _FEWEST_CALLS)

    def _step_plot(self) -> dict[str, Any] | None:
        """Of a rank that the report names, since its steps are what the reader came for."""
        if self._origin_ns is None or not self._job.traced:
            return None
        state = min(self._job.traced, key=lambda own: not self._roles.of(own.rank))
        return step_plot(state, self._origin_ns + self._offsets[state.rank])

    def _add_timeline(
        self, state: RankState, activity: Activity, groups: dict[int, GroupState], origin_ns: int
    ) -> None:
        stalls = stalls_of(state, activity, self.seen.snapshots(state.rank))
        speaks = self._lanes.add(state, activity, stalls)
        timed = np.flatnonzero(activity.calls["issued_ns"] > 0)
        most = self._allowance(state.rank, speaks, len(timed))
        fault = fault_row(self._report.verdict, self._fault_group, state, activity)
        # Mostly what led up to the fault, and a little of what followed.
        middle = len(timed) if fault is None else int(np.searchsorted(timed, fault))
        rows = timed[: max(most, middle + most // 4)][-most:]
        numbers = {id_: self._numbers[group] for id_, group in groups.items()}
        self._ops.update(activity.calls["op"][rows].tolist())
        data = RankData(state, activity, stalls, origin_ns, numbers, self._stacks, self._aliases)
        self._ranks[state.rank] = {
            "host": state.process.header.host,
            "calls": max(len(activity.calls), state.calls),
            "kept": len(rows),
            "packed": data.pack(rows, fault),
        }

    def _allowance(self, rank: int, speaks: bool, wanted: int) -> int:
        share = self._share
        if not speaks or wanted <= share:
            return share
        named = bool(self._roles.of(rank))
        extra = min(wanted - share, _MOST_FOR_A_SPEAKER, self._spare_calls[named])
        self._spare_calls[named] -= extra
        return share + extra

    def to_json(self) -> dict[str, Any]:
        traced = all(state.process.sees.life for state in self.seen.states.values())
        unseen = [rank for rank in self._job.unseen_ranks if rank not in self.seen.states]
        is_healthy = self._report.verdict.kind is Kind.HEALTHY
        return {
            "kind": self._report.verdict.kind.value,
            # A log does not state its time zone.
            "origin": self._origin_ns // 1_000_000 if traced and self._origin_ns else None,
            "ranks": self._ranks,
            **self._lanes.to_json(),
            **self._stacks.to_json(),
            "groups": [say.group(group) for group in self._job.groups],
            "briefGroups": [
                ""
                if group.group.is_default and not group.group.cpu_side
                else say.group(group, briefly=True)
                for group in self._job.groups
            ],
            "members": [list(group.members) for group in self._job.groups],
            "unseen": name_ranks(unseen) if unseen else "",
            "usedOps": sorted(self._ops),
            "alignments": [alignment.to_json() for alignment in self._alignments.values()],
            "groupsLeftOut": len(self._aligned) - len(self._alignments),
            "waits": wait_picture(self.seen, self._report, self._roles),
            "flame": None if is_healthy else flame_graph(self.seen.all, self._roles),
            "steps": self._step_plot(),
            "rankMap": rank_map(self._diagnosis, self._roles),
            "mainGroup": self._numbers[self._aligned[0]] if self._aligned else -1,
            "names": {
                "op": list(map(str, Op)),
                "dtype": list(map(str, Dtype)),
                "reduceOp": list(map(str, ReduceOp)),
                "status": list(map(str, Status)),
            },
            "dtypeBytes": DTYPE_BYTES,
        }
