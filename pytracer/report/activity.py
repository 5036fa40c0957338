"""What one rank did, as stretches of time on its own clock. The page and Perfetto both draw it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pytracer.analysis.model.state import RankState, outside_kill
from pytracer.common.message import _
from pytracer.report.sightings import describe_snapshot
from pytracer.trace.calls import Calls, Column
from pytracer.trace.events import Phase
from pytracer.trace.process import Frame, Process
from pytracer.trace.signatures import signatures
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import finished_on_device, step_marks, step_numbers, with_device_times
from pytracer.trace.vocabulary import Code, Flag, Op


class Status(Code):
    FINISHED = 0
    UNFINISHED = 1
    FAILED = 2
    QUEUED = 3  # it returned, and its end is not on record


@dataclass(frozen=True, slots=True)
class Stretch:
    name: str
    began_ns: int
    ended_ns: int  # 0 if it never ended
    stack: tuple[Frame, ...] = ()


@dataclass(frozen=True, slots=True)
class Activity:
    """The columns go with `calls`: each logical call once, without steps and spans."""

    calls: Calls
    ended_ns: Column  # 0 if unfinished
    status: Column
    step: Column
    device_began_ns: Column
    device_ended_ns: Column
    signatures: Column
    steps: Mapping[str, Column]  # `issued_ns` is when each ended
    spans: Mapping[str, Column]


def activity_of(state: RankState, calls: Calls) -> Activity:
    shown = (calls["op"] < Op.STEP) & (calls["parent"] == 0)
    own = calls if shown.all() else calls.take(shown)
    began, ended = (times[shown] for times in with_device_times(calls))
    done = np.maximum(own["done_ns"], ended)
    status = np.where((done > 0) | finished_on_device(calls)[shown], Status.FINISHED, Status.QUEUED)
    watched = own["flags"] & (Flag.WATCHED | Flag.DEVICE_TIMED).value > 0
    watched &= own["flags"] & Flag.CAPTURED.value == 0
    if state.process.sees.life:
        watched |= own["returned_ns"] == 0
    status[(done == 0) & (watched | (began > 0))] = Status.UNFINISHED
    if state.waits:
        status[np.isin(own["call"], [wait.call.call for wait in state.waits])] = Status.UNFINISHED
    status[own["error"] != 0] = Status.FAILED
    if state.process.sees.life and not state.on_accelerator:
        done = np.where(began > 0, done, np.minimum(done, _ends_of_waits(calls)[shown]))
    if has_crashed(state) and state.process.sees.life:
        done = np.where(status == Status.UNFINISHED, state.until_ns, done)
        status[status == Status.UNFINISHED] = Status.FAILED
    latest = np.maximum(np.maximum(done, own["returned_ns"]), own["issued_ns"])
    return Activity(
        own,
        np.where(status == Status.UNFINISHED, 0, latest),
        status,
        step_numbers(calls)[shown],
        began,
        ended,
        signatures(own),
        _some(calls, step_marks(calls), "seq", "issued_ns"),
        _some(calls, np.flatnonzero(calls["op"] == Op.SPAN), "label", "issued_ns", "done_ns"),
    )


def has_crashed(state: RankState) -> bool:
    """It died of a signal of its own making. A kill is usually the clean-up after a hang."""
    ending = state.process.ending
    return ending is not None and ending.how == "signal" and not outside_kill(ending)


def _ends_of_waits(calls: Calls) -> Column:
    """The end of a call is found by polling, so it can be noted after the host has gone on.

    DDP's wait leaves no mark, but it is over once backward is.
    """
    never, in_backward = np.iinfo(np.int64).max, calls["flags"] & Flag.IN_BACKWARD.value > 0
    outside = np.where(in_backward | (calls["parent"] != 0), never, calls["issued_ns"])
    after_backward = np.where(in_backward, np.minimum.accumulate(outside[::-1])[::-1], never)
    return np.asarray(np.where(calls["wait_ended_ns"] > 0, calls["wait_ended_ns"], after_backward))


def _some(calls: Calls, rows: Column, *names: str) -> dict[str, Column]:
    return {name: calls[name][rows] for name in names}


def phases_of(process: Process) -> list[Stretch]:
    """Start-up, and each call that sets up or tears down a group."""
    phases: list[Stretch] = []
    entered: dict[str, int] = {}
    for phase in process.all(Phase):
        if phase.state == "began" and phase.time_ns:
            entered[phase.name] = len(phases)
            phases.append(Stretch(phase.name, phase.time_ns, 0, process.stack(phase.site)))
        elif phase.name in entered:
            index = entered.pop(phase.name)
            name = _("{name} (failed)", name=phase.name) if phase.state == "failed" else phase.name
            phases[index] = replace(phases[index], name=name, ended_ns=phase.time_ns)
    if process.rank is None and not phases and process.header.started_ns:
        return [Stretch(_("start-up"), process.header.started_ns, 0)]
    if phases and 0 < process.header.started_ns < phases[0].began_ns:
        phases.insert(0, Stretch(_("start-up"), process.header.started_ns, phases[0].began_ns))
    return phases


def steps_of(activity: Activity, finished: bool) -> list[Stretch]:
    """The first step on record begins with the first call. The last may never end, but what a
    rank that has `finished` did after its last step is no step."""
    numbers, ends = activity.steps["seq"].tolist(), activity.steps["issued_ns"].tolist()
    if not numbers:
        return []
    issued = np.append(activity.calls["issued_ns"], activity.spans["issued_ns"])
    starts = [int(issued.min(initial=ends[0])), *ends]
    steps = [
        Stretch(_("step {step}", step=n), a, b)
        for n, before, a, b in zip(numbers, [numbers[0] - 1, *numbers], starts, ends, strict=False)
        if n == before + 1  # not across calls that were left unread
    ]
    went_on = issued.max(initial=0) > ends[-1] or (activity.status == Status.UNFINISHED).any()
    if went_on and not finished:
        steps.append(Stretch(_("step {step}", step=numbers[-1] + 1), ends[-1], 0))
    return steps


def spans_of(process: Process, activity: Activity) -> list[Stretch]:
    columns = (activity.spans[name].tolist() for name in ("label", "issued_ns", "done_ns"))
    return [Stretch(process.label(id_), *rest) for id_, *rest in zip(*columns, strict=True)]


def stalls_of(state: RankState, activity: Activity, snapshots: list[Snapshot]) -> list[Stretch]:
    """The silences in which the rank was looked at, each with the last stack seen in it."""
    if not snapshots:
        return []
    phases = [event.time_ns for event in state.process.named("phase")]
    well = activity.ended_ns[activity.status == Status.FINISHED]
    moments = np.sort(np.concatenate([activity.calls["issued_ns"], well, np.array(phases, "i8")]))
    moments = moments[moments > 0]
    stalls = {}
    for snapshot in snapshots:
        at = int(np.searchsorted(moments, snapshot.time_ns))
        began = int(moments[at - 1]) if at else snapshot.time_ns - snapshot.quiet_ns
        ended = int(moments[at]) if at < len(moments) else 0
        stalls[at] = Stretch(describe_snapshot(snapshot), began, ended, snapshot.stack)
    return list(stalls.values())


def origin_of(states: Mapping[int, RankState], offsets: Mapping[int, int]) -> int | None:
    """The earliest time on record, on the first rank's clock. None if there are no times."""
    starts = ((_first_time(state.process), rank) for rank, state in states.items())
    return min((start - offsets[rank] for start, rank in starts if start), default=None)


def _first_time(process: Process) -> int:
    if process.sees.clock and process.header.started_ns:
        return process.header.started_ns
    times = [*process.calls()["issued_ns"].tolist(), *(p.began_ns for p in phases_of(process))]
    return min(filter(None, times), default=0)
