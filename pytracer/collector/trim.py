"""Keeps a trace file short, and all of a process's files under the disk cap.

Start-up, the recent past and unfinished calls stay in the file. Other calls move to the archive.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from pytracer.collector.archive import Archive
from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Block, Past, Trimmed
from pytracer.trace.history import History
from pytracer.trace.past import added
from pytracer.trace.process import Event, Process
from pytracer.trace.read import read_file
from pytracer.trace.schema import ROW
from pytracer.trace.signatures import signatures
from pytracer.trace.trace import distinct, holds_position
from pytracer.trace.vocabulary import DEVICE_MARKS, Flag, Op
from pytracer.trace.write import write_process

DEFAULT_MAX_MB = 64
_SMALLEST_MAX_MB = 0.25
_ROW_BYTES = ROW.itemsize + 12

_GROWTH_BYTES, _WINDOW_BYTES = 1_200_000, 1_500_000
_FAST_GROWTH = 3  # times that, for a rank that makes so many calls that trims are its main cost
_START_UP, _RECENT = 0.07, 0.35  # shares of the window
_UNFINISHED, _HISTORY, _EVENTS, _NAMES = 0.02, 0.15, 0.1, 0.1  # shares of the cap
_NEEDED_TO_READ_CALLS = (
    "rank",
    "group",
    "site",
    "label",
    "hook",
    "exit",
    "exception",
    "lost",
    "graphs",
    "source",
    "function",
)


def disk_cap() -> int:
    """Bytes per trace file. Raises ValueError, with advice, on a bad setting."""
    given = os.environ.get("PYTRACER_MAX_MB") or str(DEFAULT_MAX_MB)
    try:
        megabytes = float(given)
    except ValueError:
        megabytes = math.nan
    if not 0 < megabytes < math.inf:
        raise ValueError(
            f"PYTRACER_MAX_MB={given} is not a positive number; using {DEFAULT_MAX_MB}"
        )
    return int(max(megabytes, _SMALLEST_MAX_MB) * 1_000_000)


def allowed_growth(cap: int, is_fast: bool = True) -> int:
    """Of a trace file, between two trims."""
    return min(cap // 5, _GROWTH_BYTES * (_FAST_GROWTH if is_fast else 1))


def trim(path: Path, cap: int) -> list[Event]:
    """Rewrites the file, and returns the events that it keeps."""
    process = read_file(path, whole=True).process
    calls, past = process.calls(()), process.storage.past or Past()
    archive = Archive(path.parent, process.header, process.storage.blocks, cap)
    kept, recent = _rows_to_keep(calls, cap)
    if (first := int(np.searchsorted(calls["call"], past.through, "right"))) < recent:
        past = added(past, calls.between(first, recent), process.groups)
    if not kept.all():
        archive.append(calls.take(~kept))
    events = _without_unused_spans(process.events, calls.take(kept), int(cap * _NAMES))
    events = _events_to_keep(events, int(cap * _EVENTS))
    stored = _ROW_BYTES * (int(kept.sum()) + len(events) + len(archive.blocks))
    records = [*process.named("history"), *process.named("trimmed")]
    stored += sum(len(event.json) for event in (*events, *records))
    if gone := archive.give_up_beyond(int(0.9 * cap) - stored - allowed_growth(cap)):
        records = _records_of(process, gone, cap)
    events += records
    sums = [("past", past), ("blocks", archive.blocks)] if past.through else []
    index = [Event(name, process.header.started_ns, _as_json(value)) for name, value in sums]
    write_process(path, Process("", process.header, [*events, *index], calls.take(kept)))
    archive.remove_given_up()
    return events


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _records_of(process: Process, gone: list[Block], cap: int) -> list[Event]:
    """What is kept of the calls that are dropped for good."""
    calls, histories = process.calls(gone), History.of(process)
    _absorb(calls, calls["call"] > max(block.last_call for block in gone), histories)
    _shrink(list(histories.values()), int(cap * _HISTORY))
    now = process.last_seen_ns
    count = sum(block.rows for block in gone) + sum(own.calls for own in process.all(Trimmed))
    return [
        *(Event("history", now, json.dumps(own.to_data())) for own in histories.values()),
        Event("trimmed", now, {"calls": count, "max_mb": cap / 1e6}),
    ]


def _rows_to_keep(calls: Calls, cap: int) -> tuple[Column, int]:
    """Those rows, and where the recent ones begin."""
    sizes, window = np.full(len(calls), _ROW_BYTES), min(cap // 2, _WINDOW_BYTES)
    if calls.splits is not None:
        sizes += 8 * (calls.splits.ends - calls.splits.starts)
    kept = np.cumsum(sizes) <= window * _START_UP
    recent = int(np.count_nonzero(np.cumsum(sizes[::-1]) > window * _RECENT))
    kept[recent:] = True
    kept[np.flatnonzero(calls["op"][:recent] == Op.STEP)[-1:]] = True
    marked = calls["flags"] & DEVICE_MARKS > 0
    watched = calls["flags"] & Flag.WATCHED.value > 0
    unfinished = np.where(marked, calls["device_ended_ns"] == 0, watched & (calls["done_ns"] == 0))
    notable = (unfinished | (calls["error"] != 0)) & ~kept
    kept |= notable & (np.cumsum(sizes * notable) <= cap * _UNFINISHED)
    # Each group's and each pair's last call says how far the rank has got.
    is_message = (calls["op"] == Op.SEND) | (calls["op"] == Op.RECV)
    channel = (calls["peer"].astype(np.int64) * 32 + calls["op"]) * 1_000_003 + calls["tag"]
    line = np.where(is_message, channel + 2, holds_position(calls)) * 65_537 + calls["group"]
    last_rows = len(calls) - 1 - np.unique(line[::-1], return_index=True)[1]
    kept[np.sort(last_rows)[::-1][: int(cap * _UNFINISHED) // _ROW_BYTES]] = True
    # A torch call and the library's calls inside it tell of its end only together.
    family = np.where(calls["parent"] > 0, calls["parent"], calls["call"])
    if calls["parent"].any():
        kept = np.isin(family, family[kept])
    return kept, recent


def _absorb(calls: Calls, kept: Column, histories: dict[int, History]) -> None:
    collectives = holds_position(calls) & (calls["op"] <= Op.COALESCED)
    marks = signatures(calls)
    for group in np.unique(calls["group"][collectives & ~kept]).tolist():
        own = collectives & (calls["group"] == group)
        rows = np.flatnonzero(own & (calls["seq"] <= calls["seq"][own & ~kept].max()))
        rows = rows[np.argsort(calls["seq"][rows], kind="stable")]
        histories.setdefault(group, History(group)).absorb(calls.take(rows), marks[rows])


def _shrink(histories: list[History], budget: int) -> None:
    def size(history: History) -> int:
        return len(json.dumps(vars(history)))

    sizes = [size(history) for history in histories]
    while sum(sizes) > budget:
        largest = sizes.index(max(sizes))
        sizes[largest] = size(histories[largest]) if histories[largest].shrink() else 0


def _without_unused_spans(events: Sequence[Event], kept: Calls, budget: int) -> list[Event]:
    """Once names take too much room, the oldest go that no kept call has."""
    latest = {event.data.get("id"): event for event in events if event.name == "label"}
    used, wanted = set(distinct(kept["label"])), set()
    for id_, event in reversed(latest.items()):
        budget -= len(event.json) + _ROW_BYTES
        if budget > 0 or id_ in used:
            wanted.add(event)
    return [event for event in events if event.name != "label" or event in wanted]


def _events_to_keep(events: Sequence[Event], budget: int) -> list[Event]:
    """Of those that calls do not depend on, the first and the latest that fit."""
    alive = [event for event in events if event.name == "alive"]
    # The last has the final poll, which may be older than a sign before it.
    last_alive = [*alive[-1:], max(alive, key=lambda event: event.time_ns, default=None)]
    replaced = ("history", "trimmed", "alive")
    events = [event for event in events if event.name not in replaced or event in last_alive]
    sizes = np.array(
        [0 if e.name in _NEEDED_TO_READ_CALLS else len(e.json) + _ROW_BYTES for e in events], int
    )
    kept = (sizes == 0) | (np.cumsum(sizes) <= budget // 3)
    kept |= np.cumsum(sizes[::-1])[::-1] <= 2 * budget // 3
    return [event for event, keep in zip(events, kept, strict=True) if keep]
