"""Puts every host on one clock, so that how their own clocks are set decides nothing."""

from __future__ import annotations

import statistics
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from pytracer.analysis.clocks import estimate_clocks, may_be_apart
from pytracer.analysis.communicator_set_ups import set_ups_of
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND
from pytracer.trace.calls import Calls
from pytracer.trace.event import Event
from pytracer.trace.process import Process
from pytracer.trace.schema import ROW_NAMES

_NEGLIGIBLE_NS = SECOND // 4  # the rules allow a second, and aligning again doubles the work
_TIMES_IN_EVENTS = ("polled_ns", "round")


def on_common_clock(job: Job) -> Job:
    """The same job if its clocks agree. Hosts that nothing ties together end at the same time."""
    ends: dict[str, int] = {}
    for process in job.trace.processes:
        if process.header.origin in ("trace", "snapshot"):
            host = process.header.host
            ends[host] = max(ends.get(host, 0), process.last_seen_ns)
    if len(ends) < 2:
        return job
    ahead = _by_collectives(job)
    if len(ahead) < len(ends):
        ahead = max(ahead, _by_set_ups(job), key=len) or {min(ends): 0}
    last_ns = max(ends.get(host, 0) - offset for host, offset in ahead.items())
    guessed = {host: end - last_ns for host, end in ends.items() if host not in ahead}
    ahead |= guessed
    if max(map(abs, ahead.values())) > _NEGLIGIBLE_NS:
        processes = [_moved(p, -ahead.get(p.header.host, 0)) for p in job.trace.processes]
        job = Job(replace(job.trace, processes=processes), job.baseline, as_recorded=job)
    job.unordered_hosts = set(guessed)
    return job


def _by_collectives(job: Job) -> dict[str, int]:
    """How far each host's clock is ahead. Nobody leaves a collective before all have entered."""
    if not may_be_apart(job.pace, _NEGLIGIBLE_NS):
        timed = {rank for group in job.pace.groups.values() for rank in group.samples}
        widest = max((len(group.samples) for group in job.pace.groups.values()), default=0)
        if widest == len(timed):
            return {job.ranks[rank].process.header.host: 0 for rank in timed}
    clocks = estimate_clocks(job.trace.ranks, job.pace)
    return {clock.host: clock.offset.ahead_ns for clock in reversed(clocks) if clock.offset}


def _by_set_ups(job: Job) -> dict[str, int]:
    """The members of a communicator, or of a gloo world, finish setting it up together."""
    ended: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for state in job.ranks.values():
        process = state.process
        for set_up in set_ups_of(state):
            if set_up.ended and not set_up.error:
                ended[set_up.key][process.header.host].append(set_up.ended.time_ns)
        made = (e for e in process.named("phase") if e.data["state"] == "ended")
        if not state.on_accelerator and (first := next(made, None)):
            ended["gloo"][process.header.host].append(first.time_ns)
    # Of the widest, the latest: clocks drift.
    widest = max(reversed(ended.values()), key=len, default=None) or {}
    times = {host: statistics.median_low(own) for host, own in widest.items()}
    return {host: time - times[min(times)] for host, time in times.items()}


def _moved(process: Process, by_ns: int) -> Process:
    if not by_ns or process.header.origin not in ("trace", "snapshot"):
        return process
    header = replace(process.header, started_ns=process.header.started_ns + by_ns)
    events = [_moved_event(event, by_ns) for event in process.events]
    calls = partial(_moved_calls, process, by_ns)
    moved = Process(process.source, header, events, calls, process.last_seen_ns + by_ns)
    moved.cut_off = process.cut_off
    return moved


def _moved_event(event: Event, by_ns: int) -> Event:
    keys = [key for key in _TIMES_IN_EVENTS if event.name in ("alive", "snapshot")]
    times = {key: event.data[key] + by_ns for key in keys if type(event.data.get(key)) is int}
    return event.at(event.time_ns + by_ns, times)


def _moved_calls(process: Process, by_ns: int) -> Calls:
    calls = process.calls()
    columns = {name: calls[name] for name in ROW_NAMES}
    for name in (name for name in ROW_NAMES if name.endswith("_ns")):
        columns[name] = np.where(columns[name] != 0, columns[name] + by_ns, 0)
    return Calls(columns, calls.splits)
