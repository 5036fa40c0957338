"""Calls that repeat can hide where a rank fell out of step: its peers pair up with the next."""

from functools import cache, partial

import numpy as np

from pytracer.analysis.model import Job, Member
from pytracer.analysis.wording.stacks import site
from pytracer.common.message import N_, _
from pytracer.trace.calls import Call, Column
from pytracer.trace.signatures import signatures

_CALLS_SEARCHED = 20_000
_PERIODS_TRIED = 256


class CallsAround:
    """A member's collectives, seen from one position."""

    def __init__(self, job: Job, member: Member, seq: int):
        self.rank, self.process, self.seq = member.rank, member.process, seq
        self.calls = job.collectives_of(member, around=seq)
        self.marks = signatures(self.calls)
        self.at = int(np.searchsorted(self.calls["seq"], seq))
        self.on_record = self.at < len(self.marks) and self.calls["seq"][self.at] == seq

    def call(self) -> Call:
        return self.calls.row(self.at)

    def lines(self, count: int) -> list[str]:
        """Where the `count` calls before the position came from."""
        sites = self.calls["site"][max(0, self.at - count) : self.at].tolist()
        return list(map(cache(partial(site, self.process)), sites))


def hidden_position(having: CallsAround, lacking: CallsAround, whole_rounds: bool) -> str:
    """For a call that only `having` made: says so if the fault could lie before it.

    `whole_rounds`: `lacking` has left the loop, so it may have skipped any turn of it.
    """
    if not having.on_record:
        return ""
    marks = having.marks[: having.at + 1]
    if told := _told_by_lines(having, lacking, _repeats(marks, 1)):
        return told
    keys = marks + having.calls["site"][: having.at + 1]
    period = _period(keys[-_CALLS_SEARCHED:]) if whole_rounds else 1
    if not (repeats := _repeats(keys, period)):
        return ""
    if period == 1:
        template = N_(
            "Collectives #{first} to #{last} are identical calls, which hides the position of a "
            "skipped or extra one: results may be wrong from any of them."
        )
    else:
        template = N_(
            "Collectives #{first} to #{last} repeat the same {count} calls, which hides the "
            "position of a skipped or extra step: results may be wrong from any of them."
        )
    first = having.calls["seq"][having.at - repeats - period + 1]
    return _(template, first=first, last=having.seq, count=period)


def _repeats(keys: Column, period: int) -> int:
    """How many of the last calls equal the one `period` before."""
    breaks = np.flatnonzero(keys[period:] != keys[:-period])
    return max(0, len(keys) - period) - (int(breaks[-1]) + 1 if len(breaks) else 0)


def _period(keys: Column) -> int:
    """The length of the loop that reaches furthest back."""
    periods = (np.flatnonzero(keys[-2::-1] == keys[-1]) + 1)[:_PERIODS_TRIED].tolist()
    return int(max(periods, key=partial(_repeats, keys), default=1))


def _told_by_lines(ours: CallsAround, theirs: CallsAround, repeats: int) -> str:
    """Identical calls can still come from different lines."""
    count = min(repeats + 1, ours.at, theirs.at, _CALLS_SEARCHED)
    pairs = list(zip(ours.lines(count), theirs.lines(count), strict=True))
    index = next((i for i, (a, b) in enumerate(pairs) if a != b), 0)
    if not index or not all(pairs[index]):  # ranks that never agreed just run different code
        return ""
    template = N_(
        "It began earlier, among identical calls: at #{seq} rank {one} came from {line} and rank "
        "{other} from {other_line}. Results may be wrong from there."
    )
    seq, (line, other) = ours.seq - count + index, pairs[index]
    return _(template, seq=seq, one=ours.rank, line=line, other=theirs.rank, other_line=other)
