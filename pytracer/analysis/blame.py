"""Who is at fault when ranks disagree. A wrong culprit is worse than none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

_AGREEING_IN_PARTIAL_VIEW = 3


@dataclass(frozen=True, slots=True)
class Blame:
    culprits: tuple[int, ...] = ()
    suspects: tuple[int, ...] = ()


def blame_minority(camps: Sequence[Sequence[int]], group_size: int, all_seen: bool) -> Blame:
    """`camps` are the ranks that agree with each other. `all_seen`: every member has a trace."""
    largest, *rest = sorted(camps, key=len, reverse=True)
    others = tuple(sorted(rank for camp in rest for rank in camp))
    if len(largest) == len(rest[0]):
        return Blame(suspects=tuple(sorted((*largest, *others))))
    everyone_voted = len(largest) + len(others) == group_size
    if all_seen and (everyone_voted or 2 * len(largest) > group_size):
        return Blame(culprits=others)
    if len(others) == 1 and len(largest) >= _AGREEING_IN_PARTIAL_VIEW:
        return Blame(culprits=others)
    return Blame(suspects=others)
