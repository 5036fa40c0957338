"""Says whether a rank that is out of step skipped a call or made an extra one."""

from __future__ import annotations

import numpy as np

from pytracer.analysis.describe import own_frames, sentence, short_site
from pytracer.analysis.job import Job
from pytracer.analysis.matching import signatures
from pytracer.analysis.state import Member
from pytracer.trace.calls import Call, Column

_CALLS_COMPARED = 8


class _History:
    def __init__(self, job: Job, member: Member, seq: int):
        self.process = member.process
        self.calls = job.collectives_of(member)
        self.marks = signatures(self.calls)
        self.at = int(np.searchsorted(self.calls["seq"], seq))
        self.on_record = self.at < len(self.marks) and self.calls["seq"][self.at] == seq

    def ahead(self, offset: int) -> Column:
        return self.marks[self.at + offset :][:_CALLS_COMPARED]

    def call(self) -> Call:
        return self.calls.row(self.at)

    def repeats_before(self) -> int:
        """How many calls just before the position are identical to the one at it."""
        different = np.flatnonzero(self.marks[: self.at] != self.marks[self.at])
        return self.at - (int(different[-1]) + 1 if len(different) else 0)

    def once_led_to(self, mark: int) -> bool:
        """Whether the call at the position was, earlier on, followed by such a call."""
        earlier = self.marks[: self.at]
        return bool(((earlier[:-1] == self.marks[self.at]) & (earlier[1:] == mark)).any())


def explain_shift(job: Job, odd: Member, usual: Member, seq: int) -> list[str]:
    """Lines about `odd`, whose call at `seq` differs from `usual`'s. None if it is merely wrong."""
    ours, theirs = _History(job, odd, seq), _History(job, usual, seq)
    if not (ours.on_record and theirs.on_record):
        return []
    skipped, extra = _is_ahead(ours, theirs), _is_ahead(theirs, ours)
    in_step_again = _agree(ours.ahead(1), theirs.ahead(1))
    if in_step_again and not (skipped != extra and odd.issued != usual.issued):
        return []
    rank, own, other = f"rank {odd.rank}", ours.call(), theirs.call()
    steps = job.step_of(odd.process, own), job.step_of(usual.process, other)
    if skipped and extra and steps[0] and steps[1] and steps[0] != steps[1]:
        # Where two calls alternate, skipping one looks like repeating the other.
        skipped, extra = steps[0] > steps[1], steps[0] < steps[1]
    if skipped and not extra:
        line = f"{rank} is one call ahead: it skipped the {other.op}{_at(theirs, other)}."
        return [sentence(line), *hidden_position(job, usual, seq)]
    if extra and not skipped:
        line = f"{rank} is one call behind: its {own.op}{_at(ours, own)} is an extra call."
        return [sentence(line), *hidden_position(job, odd, seq)]
    same_line = short_site(odd.process, own.site) == short_site(usual.process, other.site) != ""
    if same_line or (own.op == other.op and not skipped):
        return []
    line = (
        f"{rank} skipped the {other.op}{_at(theirs, other)}, made an extra "
        f"{own.op}{_at(ours, own)}, or took another branch."
    )
    if _is_further_down(ours, theirs):
        line = f"{rank} seems to have skipped the {other.op}: it is further down the same function."
    return [sentence(line), *(hidden_position(job, usual, seq) or hidden_position(job, odd, seq))]


def hidden_position(job: Job, member: Member, seq: int) -> list[str]:
    """For a call that one side lacks: says so if it could be any of several."""
    history = _History(job, member, seq)
    if not history.on_record or not (repeats := history.repeats_before()):
        return []
    return [
        f"Collectives #{seq - repeats} to #{seq} are identical calls, which hides the position "
        "of a skipped or extra one: results may be wrong from any of them."
    ]


def _agree(a: Column, b: Column) -> bool:
    shared = min(len(a), len(b))
    return shared > 0 and bool((a[:shared] == b[:shared]).all())


def _is_ahead(leader: _History, follower: _History) -> bool:
    if len(follower.ahead(1)):
        return _agree(leader.ahead(0), follower.ahead(1))
    return follower.once_led_to(int(leader.marks[leader.at]))


def _is_further_down(ours: _History, theirs: _History) -> bool:
    stacks = [own_frames(history.process.stack(history.call().site)) for history in (ours, theirs)]
    for a, b in zip(*stacks, strict=False):
        if a != b:
            return (a.file, a.function) == (b.file, b.function) and a.line > b.line
    return False


def _at(history: _History, call: Call) -> str:
    site = short_site(history.process, call.site)
    return f" at {site}" if site else ""
