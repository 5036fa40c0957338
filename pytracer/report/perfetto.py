"""The Trace Event JSON format, which Perfetto and chrome://tracing load. A process per rank."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, BinaryIO

from pytracer.analysis import wording as say
from pytracer.analysis.model import Diagnosis
from pytracer.analysis.model.state import RankState
from pytracer.analysis.model.timing.clocks import estimate_clocks, offsets_by_rank
from pytracer.common.errors import PytracerError
from pytracer.common.progress_bars import counted
from pytracer.report.activity import (
    Activity,
    Status,
    Stretch,
    activity_of,
    origin_of,
    phases_of,
    spans_of,
    stalls_of,
    steps_of,
)
from pytracer.report.sightings import Sightings
from pytracer.report.text import headline
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import call_bytes
from pytracer.trace.vocabulary import Dtype, Op

Json = dict[str, Any]
Slice = tuple[Stretch, Json]


def write_perfetto(diagnosis: Diagnosis, file: BinaryIO) -> None:
    job, verdict = diagnosis.job, diagnosis.report.verdict
    seen = Sightings(job)
    offsets = offsets_by_rank(estimate_clocks(job.trace.ranks, job.samples), seen.states)
    origin = origin_of(seen.states, offsets)
    if origin is None:
        raise PytracerError("the input holds no times to draw; --format parquet needs none")
    about = {"verdict": headline(verdict), "summary": verdict.summary, "origin_ns": origin}
    file.write(f'{{"metadata": {json.dumps(about)}, "traceEvents": [\n'.encode())
    for number, (rank, state) in enumerate(counted(seen.states.items(), "exporting", "rank")):
        header = state.process.header
        name = f"rank {rank}" + (f" ({header.host})" if header.host else "")
        name += f": {verdict.kind}" if rank in verdict.culprits else ""
        events = _rank_events(state, seen.snapshots(rank), name, origin + offsets[rank])
        file.write(((",\n" if number else "") + ",\n".join(map(json.dumps, events))).encode())
    file.write(b"\n]}\n")


def _rank_events(
    state: RankState, snapshots: list[Snapshot], name: str, origin_ns: int
) -> Iterator[Json]:
    process, pid = state.process, state.rank + 1  # Perfetto keeps pid 0 for the kernel
    yield {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}
    activity = activity_of(state, process.calls())
    calls = list(_calls(state, activity))
    stalls = stalls_of(state, activity, snapshots)
    device = zip(activity.device_began_ns.tolist(), activity.device_ended_ns.tolist(), strict=True)
    tracks: dict[str, list[Slice]] = {
        "phases": [(phase, {}) for phase in phases_of(process)],
        "steps": [(step, {}) for step in steps_of(activity, state.left_cleanly)],
        "spans": [(span, {}) for span in spans_of(process, activity)],
        "stalls": [(s, {"stack": say.stack(s.stack)}) for s in stalls],
        "calls": calls,
        "device": [(Stretch(c.name, *t), args) for (c, args), t in zip(calls, device, strict=True)],
    }
    tids: dict[str, int] = {}
    for category, slices in tracks.items():
        for row, stretch, args in _in_rows(slices):
            track = f"{category} {row + 1}" if row else category
            if track not in tids:
                tids[track] = tid = len(tids) + 1 + pid * 1000
                yield {
                    "ph": "M",
                    "pid": pid,
                    "tid": tid,
                    "name": "thread_name",
                    "args": {"name": track},
                }
            lasted = max((stretch.ended_ns or state.until_ns) - stretch.began_ns, 0)
            yield {
                "ph": "X",
                "pid": pid,
                "tid": tids[track],
                "cat": category,
                "name": stretch.name,
                "ts": max(stretch.began_ns - origin_ns, 0) / 1000,
                "dur": lasted / 1000,
                "args": args if stretch.ended_ns else {**args, "status": "unfinished"},
            }


def _calls(state: RankState, activity: Activity) -> Iterator[Slice]:
    process, calls = state.process, activity.calls
    origin = cache(lambda site: say.stack(process.stack(site)))
    names = ("op", "issued_ns", "group", "seq", "dtype", "label", "site")
    columns = [calls[name] for name in names]
    columns += [activity.ended_ns, activity.status, call_bytes(calls)]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for op, began, group, seq, dtype, label, site, ended, status, size in rows:
        args = {
            "rank": state.rank,
            "group": process.groups[group].name if group in process.groups else "",
            "seq": seq,
            "dtype": str(Dtype(dtype)),
            "bytes": size,
            "status": str(Status(status)),
            "label": process.label(label),
            "stack": origin(site),
        }
        yield Stretch(str(Op(op)), began, ended), {k: v for k, v in args.items() if v != ""}


def _in_rows(slices: Iterable[Slice]) -> Iterator[tuple[int, Stretch, Json]]:
    """Perfetto drops slices that overlap on one track without nesting, as async calls do."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for stretch, args in sorted(slices, key=lambda found: found[0].began_ns):
        if not stretch.began_ns:
            continue
        while busy and busy[0][0] <= stretch.began_ns:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (stretch.ended_ns or float("inf"), row))
        yield row, stretch, args
