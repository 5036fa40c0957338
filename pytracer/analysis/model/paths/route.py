"""One rank's way through its code, as the call sites of its collectives, steps and landmarks."""

import os
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from pytracer.analysis.model.state import GroupState, RankState
from pytracer.common.frames import own_frames
from pytracer.trace.calls import Call, Calls, Column
from pytracer.trace.events import Frame, Phase
from pytracer.trace.process import Process
from pytracer.trace.trace import holds_position, step_marks, step_numbers
from pytracer.trace.vocabulary import Flag, Landmark, Op

Path = tuple[Frame, ...]  # the user's frames, with files by their base names
END: Path = (Frame("", 0, "<end>"),)


class Stop(NamedTuple):
    """One kind of thing that a rank does at one place."""

    path: Path
    op: Op
    landmark: Landmark | None = None
    label: int = 0


class Route:
    """`ids` index `stops`, which routes share. `seqs` are positions in the first group, or 0."""

    def __init__(
        self, state: RankState, calls: Calls, groups: Sequence[GroupState], stops: dict[Stop, int]
    ):
        rank = self.rank = state.rank
        self.process = state.process
        group_ids = [group.members[rank].group_id for group in groups if rank in group.members]
        collectives = holds_position(calls) & np.isin(calls["group"], group_ids)
        collectives &= calls["op"] <= Op.COALESCED
        in_backward = calls["flags"] & Flag.IN_BACKWARD.value > 0
        own = calls["thread"][collectives & ~in_backward]
        thread = own[-1] if len(own) else self.process.header.pid
        wanted = collectives | (calls["op"] == Op.LANDMARK)
        wanted[step_marks(calls)] = True
        wanted &= in_backward | (calls["thread"] == thread)
        self.calls = calls = calls.take(wanted)
        self.steps = step_numbers(calls)
        self.seqs = np.where(calls["group"] == group_ids[0], calls["seq"], 0)
        columns = [calls[name].astype(np.int64) for name in ("site", "op", "tag", "label")]
        hashes = reduce(lambda total, column: total * 1_000_003 + column, columns)
        _hashes, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
        found = [_stop_of(self.process, calls.row(row)) for row in firsts.tolist()]
        if last := _last_stop(state):
            found, kinds = [*found, last], np.append(kinds, len(found))
            self.seqs = np.append(self.seqs, 0)
            self.steps = np.append(self.steps, _step_after(calls, self.steps))
        ids = [stops.setdefault(stop, len(stops)) for stop in found]
        self.ids = np.array(ids, np.int64)[kinds]

    def stack(self, index: int) -> tuple[Frame, ...]:
        """With the libraries' frames."""
        is_call = index < len(self.calls)
        return self.process.stack(int(self.calls["site"][index])) if is_call else ()

    def index_of(self, seq: int) -> int:
        """Of the group's collective there, or -1."""
        return int(next(iter(np.flatnonzero(self.seqs == seq)), -1)) if seq else -1

    def last_gap(self, before: int) -> int:
        """The position from which no record is missing up to that one; 0 if none is at all."""
        seqs = self.seqs[(self.seqs > 0) & (self.seqs <= before)]
        gaps = np.flatnonzero(np.diff(seqs, prepend=0) != 1)
        return int(seqs[gaps[-1]]) if len(gaps) else 0


def path_of(stack: Sequence[Frame]) -> Path:
    """Comprehensions and lambdas count as part of their statement."""
    own = (f for f in own_frames(stack) if f.function == "<module>" or f.function[:1] != "<")
    return tuple(Frame(os.path.basename(frame.file), frame.line, frame.function) for frame in own)


def _stop_of(process: Process, call: Call) -> Stop:
    is_landmark = call.op == Op.LANDMARK and call.tag in list(Landmark)
    path = path_of(process.stack(call.site))
    return Stop(path, call.op, Landmark(call.tag) if is_landmark else None, call.label)


def _last_stop(state: RankState) -> Stop | None:
    if state.came_to_destroy and state.failure is None:
        began = next(p for p in state.process.backwards(Phase) if p.site or p.state == "began")
        return Stop(path_of(state.process.stack(began.site)), Op.COMM_DESTROY)
    return Stop(END, Op.COMM_DESTROY) if state.left_cleanly else None


def _step_after(calls: Calls, steps: Column) -> int:
    return int(steps[-1] + (calls["op"][-1] == Op.STEP)) if len(steps) else 0
