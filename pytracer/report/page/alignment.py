"""Rank against position, for the stretch of each group's history where the ranks part."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.model.state import GroupState, Member
from pytracer.common.message import _, name_ranks, sentences
from pytracer.report.activity import Activity, Status
from pytracer.report.page.fault import message_clash
from pytracer.report.page.roles import ROLES, Roles
from pytracer.trace.calls import Call
from pytracer.trace.signatures import differences
from pytracer.trace.vocabulary import Flag, Op

MOST_GROUPS = 12
_BEFORE, _AFTER = 48, 15
_MOST_ROWS = 32


@dataclass
class _Row:
    """Ranks that did the same throughout the stretch."""

    member: Member
    role: str
    calls: dict[int, tuple[Call, Status]]
    ranks: list[int] = field(default_factory=list)
    _origins: dict[int, str] = field(default_factory=dict)  # by site

    def shows_op_at(self, seq: int) -> bool:
        return seq in self.calls and self.calls[seq][0].op != Op.UNKNOWN

    def origin(self, call: Call) -> str:
        if not call.site or call.site not in self._origins:
            self._origins[call.site] = say.origin(self.member.process, call)
        return self._origins[call.site]


class Alignment:
    def __init__(self, group: GroupState, verdict: Finding, roles: Roles):
        self.group, self._roles = group, roles
        stated = verdict.seq if verdict.group and verdict.group.key == group.group.key else None
        mismatch = verdict.kind is Kind.MISMATCH and not message_clash(verdict, group)
        self._mismatch_at = stated if mismatch else None
        members = group.members.values()
        if not mismatch and (stated or 0) <= min(member.finished for member in members):
            stated = None  # it is the number of a message
        reached = max(member.issued for member in members)
        self._anchor = min(stated or _first_trouble(group), reached)
        self._first = max(1, self._anchor - _BEFORE)
        self._last = min(reached, self._anchor + _AFTER)
        self._reached = reached
        self._healthy = verdict.kind is Kind.HEALTHY  # in a running job, some ranks are behind
        self._rows: dict[object, _Row] = {}
        self._left_out: list[int] = []

    def add(self, member: Member, activity: Activity) -> None:
        calls, seqs = activity.calls, activity.calls["seq"]
        within = (calls["group"] == member.group_id) & (seqs >= self._first) & (seqs <= self._last)
        rows = np.flatnonzero(within)
        rejected = calls["flags"][rows] & Flag.REJECTED.value
        rows = rows[(calls["op"][rows] <= Op.COALESCED.value) & (rejected == 0)]
        status = activity.status[rows]
        history = seqs[rows].tobytes(), activity.signatures[rows].tobytes(), status.tobytes()
        reach = (min(member.issued, self._last), min(member.finished, self._last), member.exact)
        role, alone = self._roles.folding_key(member.rank)
        key = (history, reach, role, alone)
        if key not in self._rows:
            if len(self._rows) >= _MOST_ROWS * (2 if role else 1) and alone is None:
                self._left_out.append(member.rank)
                return
            found = zip(map(calls.row, rows.tolist()), map(Status, status.tolist()), strict=True)
            self._rows[key] = _Row(member, role, {pair[0].seq: pair for pair in found})
        self._rows[key].ranks.append(member.rank)

    def to_json(self) -> dict[str, Any]:
        rows = sorted(self._rows.values(), key=lambda row: ROLES.index(row.role))
        positions = range(self._first, self._last + 1)
        columns = [self._column(rows, seq) for seq in positions]
        parted = (
            seq
            for seq, cells in zip(positions, columns, strict=True)
            if any(cell["state"] in ("differs", "absent") for cell in cells)
        )
        unseen = [rank for rank in self.group.ranks if rank not in self.group.members]
        cut = self._first > 1 or self._last < self._reached
        notes = [
            _(
                "This holds #{first} to #{last} of {count:,}.",
                first=self._first,
                last=self._last,
                count=self._reached,
            )
            if cut
            else "",
            _("Too many rows: {ranks} left out.", ranks=self._left_out) if self._left_out else "",
            _("Nothing is on record for {ranks}.", ranks=unseen) if unseen else "",
            ""
            if self.group.group.aligned
            else _("Tracing began late, so positions may be offset."),
        ]
        return {
            "name": say.group(self.group),
            "first": self._first,
            "anchor": self._anchor,
            "divergence": None if self._healthy else next(parted, None),
            "rows": [{"who": name_ranks(row.ranks, 3), "role": row.role} for row in rows],
            "columns": columns,
            "note": sentences(*notes),
        }

    def _column(self, rows: list[_Row], seq: int) -> list[dict[str, Any]]:
        odd = self._odd_ones([row for row in rows if row.shows_op_at(seq)], seq)
        return [self._cell(row, seq, any(row is other for other in odd)) for row in rows]

    def _odd_ones(self, rows: list[_Row], seq: int) -> list[_Row]:
        """Those that differ from the largest side; all, if no side is the largest."""
        if not self.group.group.aligned:
            return []
        if seq == self._mismatch_at:
            # Splits that do not pair up are alike in all else.
            roles = ("culprit", "suspect") if seq == self.group.unbalanced_at else ("culprit",)
            if blamed := [row for row in rows if row.role in roles]:
                return blamed
        speakers: list[Call] = []
        sides = []
        for row in rows:
            call = row.calls[seq][0]
            alike = (n for n, other in enumerate(speakers) if not differences(other, call))
            sides.append(next(alike, len(speakers)))
            speakers += [call] * (sides[-1] == len(speakers))
        sizes: Counter[int] = Counter()
        for row, side in zip(rows, sides, strict=True):
            sizes[side] += len(row.ranks)
        if len(sizes) < 2:
            return []
        (largest, size), (_next, next_size) = sizes.most_common(2)
        return [
            r for r, side in zip(rows, sides, strict=True) if side != largest or size == next_size
        ]

    def _cell(self, row: _Row, seq: int, differs: bool) -> dict[str, Any]:
        member = row.member
        if seq not in row.calls:
            return _cell_without_call(member, seq, self.group.group.aligned)
        call, status = row.calls[seq]
        what = _("collective") if call.op == Op.UNKNOWN else str(call.op)
        details = [say.options(self.group, call), member.process.label(call.label)]
        return {
            "state": "differs" if differs else str(status),
            "lines": [what, say.data(call), ", ".join(filter(None, details))],
            "origin": row.origin(call),
        }


def choose_groups(job: Job, verdict: Finding, roles: Roles) -> list[GroupState]:
    """Those that have collectives, the most telling first."""
    waited_in = {wait.group for state in job.ranks.values() for wait in state.waits}

    def precedence(group: GroupState) -> tuple[bool, bool, bool, bool, int]:
        return (
            verdict.group is None or verdict.group.key != group.group.key,
            not any(member.clashes for member in group.members.values()),
            not any(map(roles.of, group.members)),
            group not in waited_in,
            -group.size,
        )

    used = (g for g in job.groups if any(member.issued for member in g.members.values()))
    return sorted(used, key=precedence)


def _first_trouble(group: GroupState) -> int:
    members = group.members.values()
    clashes = (seq for member in members for seq in member.clashes)
    return min(clashes, default=min(member.issued for member in members) + 1)


def _cell_without_call(member: Member, seq: int, aligned: bool) -> dict[str, Any]:
    if seq <= member.finished:
        return {"state": "stated", "lines": [_("finished")]}
    if seq <= member.issued:
        return {"state": "stated", "lines": [_("issued")]}
    if seq > member.issued + 1:
        return {"state": "blank", "lines": []}
    if member.exact and aligned:
        return {"state": "absent", "lines": [_("not issued")]}
    return {"state": "unknown", "lines": [_("not on record")]}
