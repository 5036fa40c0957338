"""Says whether a rank that is out of step skipped a call or made an extra one."""

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.model import Job, Member
from pytracer.analysis.wording.repeated_calls import CallsAround, hidden_position
from pytracer.common.frames import own_frames
from pytracer.common.message import N_, _
from pytracer.trace.calls import Column

_CALLS_COMPARED = 8


def explain_shift(job: Job, odd: Member, usual: Member, seq: int) -> tuple[str, str]:
    """What `odd` did, and why the fault may lie before `seq`. Empty if its call is merely wrong."""
    ours, theirs = CallsAround(job, odd, seq), CallsAround(job, usual, seq)
    if not (ours.on_record and theirs.on_record):
        return "", ""
    skipped, extra = _is_ahead(ours, theirs), _is_ahead(theirs, ours)
    in_step_again = _agree(_ahead(ours, 1), _ahead(theirs, 1))
    if in_step_again and not (skipped != extra and odd.issued != usual.issued):
        return "", ""
    own, other = ours.call(), theirs.call()
    steps = job.step_of(odd.process, own), job.step_of(usual.process, other)
    if skipped and extra and steps[0] and steps[1] and steps[0] != steps[1]:
        # Where two calls alternate, skipping one looks like repeating the other.
        skipped, extra = steps[0] > steps[1], steps[0] < steps[1]
    fields = {"rank": odd.rank, "own": _named(ours), "theirs": _named(theirs)}
    if skipped and not extra:
        text = _("Rank {rank} is one call ahead: it skipped the {theirs}.", **fields)
        return text, hidden_position(theirs, ours, whole_rounds=False)
    if extra and not skipped:
        text = _("Rank {rank} is one call behind: its {own} is an extra call.", **fields)
        return text, hidden_position(ours, theirs, whole_rounds=False)
    same_line = say.site(odd.process, own.site) == say.site(usual.process, other.site) != ""
    if same_line or (own.op == other.op and not skipped):
        return "", ""
    if_skipped, if_extra = hidden_position(theirs, ours, True), hidden_position(ours, theirs, True)
    # In a loop, a call further down may as well lie after the step that the others have ended.
    if _is_further_down(ours, theirs) and not _has_made(ours, theirs):
        said = N_(
            "Rank {rank} seems to have skipped the {op}: it is further down the same function."
        )
        return _(said, rank=odd.rank, op=other.op), if_skipped
    if _is_further_down(theirs, ours) and not (skipped or _has_made(theirs, ours)):
        said = N_("Rank {rank}'s {op} seems to be an extra call: the others are further down.")
        return _(said, rank=odd.rank, op=own.op), if_extra
    said = N_("Rank {rank} skipped the {theirs}, made an extra {own}, or took another branch.")
    return _(said, **fields), if_skipped or if_extra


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


def _has_made(ours: CallsAround, theirs: CallsAround) -> bool:
    """Whether we made their call in an earlier round."""
    site = say.site(theirs.process, theirs.call().site)
    earlier = np.unique(ours.calls["site"][: ours.at]).tolist()
    return any(say.site(ours.process, own) == site for own in earlier)


def _named(around: CallsAround) -> str:
    call = around.call()
    site = say.site(around.process, call.site)
    return _("{op} at {place}", op=call.op, place=site) if site else str(call.op)
