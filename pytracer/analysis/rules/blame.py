"""Who is at fault when ranks disagree. A wrong culprit is worse than none."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_AGREEING_IN_PARTIAL_VIEW = 3


class Blame(NamedTuple):
    culprits: Sequence[int] = ()
    suspects: Sequence[int] = ()

    @property
    def named(self) -> Sequence[int]:
        return self.culprits or self.suspects


def accuse(ranks: Iterable[int], is_shown: object) -> Blame:
    return Blame(culprits=sorted(ranks)) if is_shown else Blame(suspects=sorted(ranks))


def blame_minority(sides: Sequence[Sequence[int]], group_size: int, all_seen: bool) -> Blame:
    """`sides` are the ranks that agree with each other. `all_seen`: every member has a trace."""
    largest, *rest = sorted(sides, key=len, reverse=True)
    others = tuple(sorted(rank for side in rest for rank in side))
    if len(largest) == len(rest[0]):
        return Blame(suspects=tuple(sorted((*largest, *others))))
    everyone_voted = len(largest) + len(others) == group_size
    if all_seen and (everyone_voted or 2 * len(largest) > group_size):
        return Blame(culprits=others)
    if len(others) == 1 and len(largest) >= _AGREEING_IN_PARTIAL_VIEW:
        return Blame(culprits=others)
    return Blame(suspects=others)
