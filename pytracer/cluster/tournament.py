"""Finds the bad member of a set by trying pairs, in rounds that grow with its logarithm."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

Pair = tuple[int, int]
Play = Callable[[list[Pair]], list[bool]]  # whether each did well; no member is in two
_MOST_RETRIALS = 3


def tournament(size: int, play: Play) -> dict[Pair, bool]:
    """Members pair up 1, 2, 4, ... apart. Those of a pair that fails then get other partners."""
    results: dict[Pair, bool] = {}
    for distance in (1 << bit for bit in range((size - 1).bit_length())):
        pairs = [(n, n + distance) for n in range(size - distance) if not n & distance]
        results |= zip(pairs, play(pairs), strict=True)
        if not all(results.values()):
            break
    for _ in range(_MOST_RETRIALS):
        if pairs := _retrials(size, results):
            results |= zip(pairs, play(pairs), strict=True)
    return results


def blame(results: Mapping[Pair, bool]) -> tuple[list[int], list[Pair]]:
    """The members that fail with partners who are sound, and the failed pairs without one."""
    sound, failures = _tally(results)
    failed = [pair for pair, is_good in results.items() if not is_good]
    witnessed = {own for pair in failed if sound.intersection(pair) for own in pair}
    culprits = {own for own in witnessed - sound if failures[own] > 1}
    return sorted(culprits), [pair for pair in failed if culprits.isdisjoint(pair)]


def _tally(results: Mapping[Pair, bool]) -> tuple[set[int], Counter[int]]:
    sound = {own for pair, is_good in results.items() if is_good for own in pair}
    return sound, Counter(own for pair, is_good in results.items() if not is_good for own in pair)


def _retrials(size: int, results: Mapping[Pair, bool]) -> list[Pair]:
    sound, failures = _tally(results)
    free = sorted(range(size), key=lambda own: (own not in sound, failures[own]))
    pairs = []
    for suspect in (own for own, count in failures.items() if count == 1 and own not in sound):
        for partner in free if suspect in free else ():
            pair = min(suspect, partner), max(suspect, partner)
            if partner != suspect and pair not in results:
                pairs.append(pair)
                free = [own for own in free if own not in pair]
                break
    return pairs
