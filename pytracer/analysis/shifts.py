"""Says whether a rank that is out of step skipped a call or made an extra one."""

from __future__ import annotations

from dataclasses import dataclass

from pytracer.analysis.describe import own_frames, sentence, short_site
from pytracer.analysis.job import Job
from pytracer.analysis.repeats import CallsAround, hidden_position
from pytracer.analysis.state import Member
from pytracer.trace.calls import Column

_CALLS_COMPARED = 8


@dataclass(frozen=True, slots=True)
class Shift:
    text: str
    earlier: list[str]  # why the fault may lie before the position where it shows


def explain_shift(job: Job, odd: Member, usual: Member, seq: int) -> Shift | None:
    """For `odd`, whose call at `seq` differs from `usual`'s. None if that call is merely wrong."""
    ours, theirs = CallsAround(job, odd, seq), CallsAround(job, usual, seq)
    if not (ours.on_record and theirs.on_record):
        return None
    skipped, extra = _is_ahead(ours, theirs), _is_ahead(theirs, ours)
    in_step_again = _agree(_ahead(ours, 1), _ahead(theirs, 1))
    if in_step_again and not (skipped != extra and odd.issued != usual.issued):
        return None
    rank, own, other = sentence(f"rank {odd.rank}"), ours.call(), theirs.call()
    steps = job.step_of(odd.process, own), job.step_of(usual.process, other)
    if skipped and extra and steps[0] and steps[1] and steps[0] != steps[1]:
        # Where two calls alternate, skipping one looks like repeating the other.
        skipped, extra = steps[0] > steps[1], steps[0] < steps[1]
    if skipped and not extra:
        text = f"{rank} is one call ahead: it skipped the {_named(theirs)}."
        return Shift(text, hidden_position(theirs, ours, whole_rounds=False))
    if extra and not skipped:
        text = f"{rank} is one call behind: its {_named(ours)} is an extra call."
        return Shift(text, hidden_position(ours, theirs, whole_rounds=False))
    same_line = short_site(odd.process, own.site) == short_site(usual.process, other.site) != ""
    if same_line or (own.op == other.op and not skipped):
        return None
    if _is_further_down(ours, theirs):
        text = f"{rank} seems to have skipped the {other.op}: it is further down the same function."
        return Shift(text, hidden_position(theirs, ours, whole_rounds=True))
    if _is_further_down(theirs, ours) and not skipped:
        text = f"{rank}'s {own.op} seems to be an extra call: the others are further down."
        return Shift(text, hidden_position(ours, theirs, whole_rounds=True))
    text = (
        f"{rank} skipped the {_named(theirs)}, made an extra {_named(ours)}, or took another "
        "branch."
    )
    earlier = hidden_position(theirs, ours, whole_rounds=True)
    return Shift(text, earlier or hidden_position(ours, theirs, whole_rounds=True))


def _ahead(around: CallsAround, offset: int) -> Column:
    return around.marks[around.at + offset :][:_CALLS_COMPARED]


def _agree(a: Column, b: Column) -> bool:
    shared = min(len(a), len(b))
    return shared > 0 and bool((a[:shared] == b[:shared]).all())


def _is_ahead(leader: CallsAround, follower: CallsAround) -> bool:
    if len(_ahead(follower, 1)):
        return _agree(_ahead(leader, 0), _ahead(follower, 1))
    # The follower hangs there, so see whether its call once led to the leader's.
    earlier = follower.marks[: follower.at]
    now, next_ = follower.marks[follower.at], leader.marks[leader.at]
    return bool(((earlier[:-1] == now) & (earlier[1:] == next_)).any())


def _is_further_down(ours: CallsAround, theirs: CallsAround) -> bool:
    stacks = [own_frames(around.process.stack(around.call().site)) for around in (ours, theirs)]
    for a, b in zip(*stacks, strict=False):
        if a != b:
            return (a.file, a.function) == (b.file, b.function) and a.line > b.line
    return False


def _named(around: CallsAround) -> str:
    call = around.call()
    site = short_site(around.process, call.site)
    return f"{call.op} at {site}" if site else str(call.op)
