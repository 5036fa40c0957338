"""One rank's timeline, packed so that the page unpacks only the ranks that it draws."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.model.state import RankState
from pytracer.common.shortening import shortened
from pytracer.report.activity import Activity, Stretch, phases_of, spans_of, steps_of
from pytracer.report.anonymous import Aliases
from pytracer.report.page.stacks import StackTable
from pytracer.trace.calls import Calls, Column
from pytracer.trace.process import Process
from pytracer.trace.trace import global_peers
from pytracer.trace.vocabulary import Flag

_MOST_TEXTS = 200
_MOST_PHASES = 400


@dataclass(frozen=True)
class RankData:
    """Times become microseconds since `origin_ns`, which is on this rank's clock."""

    state: RankState
    activity: Activity
    stalls: list[Stretch]
    origin_ns: int
    group_numbers: Mapping[int, int]  # from the ids in its calls to the page's own
    stacks: StackTable
    aliases: Aliases

    def pack(self, rows: Column, fault: int | None) -> str:
        """The calls at `rows`, with the steps and spans around them. `fault` is a row too."""
        process, ending = self.state.process, self.state.process.ending
        calls = self.activity.calls.take(rows)
        content = {
            "calls": _deltas(self._columns(calls, rows)),
            "count": len(rows),
            "fault": int(np.searchsorted(rows, fault))
            if fault is not None and fault in rows
            else -1,
            "labels": {id_: process.label(id_) for id_ in set(calls["label"].tolist())},
            "notes": _notes(process, calls),
            "phases": self._stretches(phases_of(process)[-_MOST_PHASES:]),
            "steps": self._around(steps_of(self.activity, self.state.left_cleanly), rows),
            "spans": self._around(spans_of(process, self.activity), rows),
            "stalls": self._stretches(self.stalls),
            "ending": ending and [say.ending(ending), self._time(ending.time_ns)],
            "endingStack": self.stacks.add(ending.stack if ending else ()),
            "until": self._time(self.state.until_ns),
        }
        packed = zlib.compress(
            json.dumps(self.aliases.data(content), separators=(",", ":")).encode(), 4
        )
        return base64.b64encode(packed).decode()

    def _columns(self, calls: Calls, rows: Column) -> dict[str, Column]:
        activity, process = self.activity, self.state.process
        began = calls["issued_ns"]

        def since_began(times: Column) -> Column:
            return np.asarray(np.where(times > 0, np.maximum(times - began, 0) // 1000, -1))

        sites, site_rows = np.unique(calls["site"], return_inverse=True)
        groups = np.full(len(calls), -1)
        for id_, number in self.group_numbers.items():
            groups[calls["group"] == id_] = number
        plain = ("seq", "op", "dtype", "reduce_op", "count_in", "count_out", "tag", "label")
        return {
            **{name: calls[name] for name in plain},
            "began": (began - self.origin_ns) // 1000,
            "lasted": since_began(activity.ended_ns[rows]),
            "deviceBegan": since_began(activity.device_began_ns[rows]),
            "deviceEnded": since_began(activity.device_ended_ns[rows]),
            "status": activity.status[rows],
            "step": activity.step[rows],
            "rejected": calls["flags"] & Flag.REJECTED.value,
            "peer": global_peers(process, calls),
            "stack": np.array(self.stacks.add_sites(process, sites.tolist()), int)[site_rows],
            "group": groups,
        }

    def _around(self, stretches: list[Stretch], rows: Column) -> list[list[Any]]:
        issued = self.activity.calls["issued_ns"]
        if len(rows) and rows[0] > 0:
            stretches = [s for s in stretches if not 0 < s.ended_ns < issued[rows[0]]]
        if len(rows) and rows[-1] < len(issued) - 1:
            stretches = [s for s in stretches if s.began_ns <= issued[rows[-1]]]
        return self._stretches(stretches[-(2 * len(rows) + _MOST_PHASES) :])

    def _stretches(self, stretches: Iterable[Stretch]) -> list[list[Any]]:
        return [
            [s.name, self._time(s.began_ns), self._time(s.ended_ns), self.stacks.add(s.stack)]
            for s in stretches
        ]

    def _time(self, time_ns: int) -> int | None:
        return (time_ns - self.origin_ns) // 1000 if time_ns else None


def _deltas(columns: dict[str, Column]) -> dict[str, list[int] | int]:
    """Differences compress well. A column that never changes is a single number."""
    table = np.array(list(columns.values()), np.int64)
    table[:, 1:] -= table[:, :-1].copy()
    constant = ~table[:, 1:].any(axis=1) & (table.shape[1] > 0)
    return {
        name: int(deltas[0]) if same else deltas.tolist()
        for name, deltas, same in zip(columns, table, constant, strict=True)
    }


def _notes(process: Process, calls: Calls) -> dict[int, list[str]]:
    """By row: errors, uneven splits and quoted log lines."""
    noted = calls["error"] != 0
    if calls.splits is not None:
        noted |= calls.splits.ends > calls.splits.starts
    if not process.sees.process:
        noted[:] = True
    notes = {}
    for row in np.flatnonzero(noted)[-_MOST_TEXTS:].tolist():
        call = calls.row(row)
        error = shortened(process.error_text(call.call), 500) or f"error {call.error}"
        splits = f"splits {say.short_list(call.splits, 16)}" if call.splits else ""
        notes[row] = list(
            filter(None, [error if call.error else "", splits, process.quote(call.call)])
        )
    return notes
