"""Puts every host on one clock, so that how their own clocks are set decides nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.calls.communicators import set_ups_of
from pytracer.analysis.model.state import SECOND
from pytracer.analysis.model.timing.clocks import estimate_clocks, may_be_apart
from pytracer.trace.calls import Calls
from pytracer.trace.events import Block, Phase
from pytracer.trace.process import Process, Storage
from pytracer.trace.schema import ROW_NAMES
from pytracer.trace.trace import Trace

_NEGLIGIBLE_NS = SECOND // 4  # the rules allow a second, and aligning again doubles the work


def common_clock(job: Alignment) -> tuple[Trace, set[str]]:
    """The trace on one clock, and the hosts that nothing ties to it. Those end with the others."""
    ends: dict[str, int] = {}
    for process in job.trace.processes:
        if process.sees.clock:
            host = process.header.host
            ends[host] = max(ends.get(host, 0), process.last_seen_ns)
    if len(ends) < 2:
        return job.trace, set()
    ahead = _by_collectives(job)
    if len(ahead) < len(ends):
        ahead = max(ahead, _by_set_ups(job), key=len) or {min(ends): 0}
    last_ns = max(ends.get(host, 0) - offset for host, offset in ahead.items())
    guessed = {host: end - last_ns for host, end in ends.items() if host not in ahead}
    ahead |= guessed
    if max(map(abs, ahead.values())) <= _NEGLIGIBLE_NS:
        return job.trace, set(guessed)
    processes = [_moved(p, -ahead.get(p.header.host, 0)) for p in job.trace.processes]
    return replace(job.trace, processes=processes), set(guessed)


def _by_collectives(job: Alignment) -> dict[str, int]:
    """How far each host's clock is ahead. Nobody leaves a collective before all have entered."""
    if not may_be_apart(job.samples, _NEGLIGIBLE_NS):
        timed = {rank for group in job.samples.groups.values() for rank in group.members}
        widest = max((len(group.members) for group in job.samples.groups.values()), default=0)
        if widest == len(timed):
            return {job.ranks[rank].process.header.host: 0 for rank in timed}
    clocks = estimate_clocks(job.trace.ranks, job.samples)
    return {clock.host: clock.offset.ahead_ns for clock in reversed(clocks) if clock.offset}


def _by_set_ups(job: Alignment) -> dict[str, int]:
    """The members of a communicator, or of a gloo world, finish setting it up together."""
    import statistics  # most jobs have collectives to go by

    ended: dict[object, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for state in job.ranks.values():
        process = state.process
        for set_up in set_ups_of(state):
            if set_up.ended and not set_up.error:
                ended[set_up.key][process.header.host].append(set_up.ended.time_ns)
        made = (phase for phase in process.forwards(Phase) if phase.state == "ended")
        if not state.on_accelerator and (first := next(made, None)):
            ended["gloo"][process.header.host].append(first.time_ns)
    # Of the widest, the latest: clocks drift.
    widest = max(reversed(ended.values()), key=len, default=None) or {}
    times = {host: statistics.median_low(own) for host, own in widest.items()}
    return {host: time - times[min(times)] for host, time in times.items()}


def _moved(process: Process, by_ns: int) -> Process:
    if not by_ns or not process.sees.clock:
        return process
    header = replace(process.header, started_ns=process.header.started_ns + by_ns)
    events = [event.later(by_ns) for event in process.events]
    calls = _Moved(process.storage, by_ns)
    moved = Process(process.source, header, events, calls, process.last_seen_ns + by_ns)
    moved.cut_off = process.cut_off
    return moved


class _Moved(Storage):
    def __init__(self, recorded: Storage, by_ns: int):
        self._recorded, self._by_ns, self.past = recorded, by_ns, recorded.past

    @property
    def blocks(self) -> Sequence[Block]:
        return self._recorded.blocks

    def read(self, blocks: Sequence[Block] | None) -> Calls:
        calls = self._recorded.read(blocks)
        self.past, self.problem = self._recorded.past, self._recorded.problem
        columns = {name: calls[name] for name in ROW_NAMES}
        for name in (name for name in ROW_NAMES if name.endswith("_ns")):
            columns[name] = np.where(columns[name] != 0, columns[name] + self._by_ns, 0)
        return Calls(columns, calls.splits)
