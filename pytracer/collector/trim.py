"""Keeps a trace under its disk cap. Start-up, the recent past and unfinished calls stay."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytracer.trace.calls import Calls, Column
from pytracer.trace.history import History
from pytracer.trace.process import Event, Process
from pytracer.trace.schema import ROW
from pytracer.trace.signatures import signatures
from pytracer.trace.vocabulary import DEVICE_MARKS, Flag, Op

DEFAULT_MAX_MB = 64
_SMALLEST_MAX_MB = 0.25
_ROW_BYTES = ROW.itemsize + 12

# Shares of the cap. They add up to well under 1, so that trimming is rare.
_START_UP, _RECENT, _UNFINISHED, _HISTORY, _EVENTS = 0.04, 0.35, 0.02, 0.15, 0.1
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


def trim(process: Process, cap: int) -> Process:
    calls = process.calls()
    names = {event.data.get("id"): len(event.json) for event in process.named("label")}
    kept = _rows_to_keep(calls, names, cap)
    histories = History.of(process)
    _absorb(calls, kept, histories)
    _shrink(list(histories.values()), int(cap * _HISTORY))
    now = process.last_seen_ns
    earlier = sum(event.data["calls"] for event in process.named("trimmed"))
    events = [
        *_events_to_keep(_without_unused_spans(process.events, calls, kept), int(cap * _EVENTS)),
        *(Event("history", now, history.to_data()) for history in histories.values()),
        Event(
            "trimmed", now, {"calls": earlier + int(np.count_nonzero(~kept)), "max_mb": cap / 1e6}
        ),
    ]
    return Process(process.source, process.header, events, calls.take(kept))


def _rows_to_keep(calls: Calls, name_bytes: dict[Any, int], cap: int) -> Column:
    sizes = np.full(len(calls), _ROW_BYTES)
    spans = np.flatnonzero(calls["op"] == Op.SPAN)[::-1]
    labels, last = np.unique(calls["label"][spans], return_index=True)
    sizes[spans[last]] += np.array(
        [_ROW_BYTES + name_bytes.get(id_, 0) for id_ in labels.tolist()], int
    )
    if calls.splits is not None:
        sizes += 8 * (calls.splits.ends - calls.splits.starts)
    kept = np.cumsum(sizes) <= cap * _START_UP
    kept |= np.cumsum(sizes[::-1])[::-1] <= cap * _RECENT
    marked = calls["flags"] & DEVICE_MARKS > 0
    watched = calls["flags"] & Flag.WATCHED.value > 0
    unfinished = np.where(marked, calls["device_ended_ns"] == 0, watched & (calls["done_ns"] == 0))
    notable = (unfinished | (calls["error"] != 0)) & ~kept
    kept |= notable & (np.cumsum(sizes * notable) <= cap * _UNFINISHED)
    # Each group's and each pair's last call says how far the rank has got.
    is_message = np.isin(calls["op"], (Op.SEND, Op.RECV))
    channel = (calls["peer"].astype(np.int64) * 32 + calls["op"]) * 1_000_003 + calls["tag"]
    line = np.where(is_message, channel + 1, 0) * 65_537 + calls["group"]
    last_rows = len(calls) - 1 - np.unique(line[::-1], return_index=True)[1]
    kept[np.sort(last_rows)[::-1][: int(cap * _UNFINISHED) // _ROW_BYTES]] = True
    return np.asarray(kept)


def _absorb(calls: Calls, kept: Column, histories: dict[int, History]) -> None:
    holds_position = (calls["op"] <= Op.COALESCED) & (calls["parent"] == 0)
    holds_position &= calls["flags"] & Flag.REJECTED.value == 0
    marks = signatures(calls)
    for group in np.unique(calls["group"][holds_position & ~kept]).tolist():
        own = holds_position & (calls["group"] == group)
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


def _without_unused_spans(events: Sequence[Event], calls: Calls, kept: Column) -> list[Event]:
    """A name that only dropped spans had goes with them."""
    is_span = calls["op"] == Op.SPAN
    unused = set(
        np.setdiff1d(calls["label"][is_span & ~kept], calls["label"][kept | ~is_span]).tolist()
    )
    latest = {event.data.get("id"): event for event in events if event.name == "label"}
    wanted = {event for id_, event in latest.items() if id_ not in unused}
    return [event for event in events if event.name != "label" or event in wanted]


def _events_to_keep(events: Sequence[Event], budget: int) -> list[Event]:
    """Of those that calls do not depend on, the first and the latest that fit."""
    last_alive = next((event for event in reversed(events) if event.name == "alive"), None)
    replaced = ("history", "trimmed", "alive")
    events = [event for event in events if event.name not in replaced or event is last_alive]
    sizes = np.array(
        [0 if e.name in _NEEDED_TO_READ_CALLS else len(e.json) + _ROW_BYTES for e in events], int
    )
    kept = (sizes == 0) | (np.cumsum(sizes) <= budget // 3)
    kept |= np.cumsum(sizes[::-1])[::-1] <= 2 * budget // 3
    return [event for event, keep in zip(events, kept, strict=True) if keep]
