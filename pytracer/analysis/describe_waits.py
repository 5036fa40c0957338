"""Blockages in words, for the detectors that follow waits."""

from __future__ import annotations

from collections.abc import Sequence

from pytracer.analysis.describe import (
    describe_origin,
    describe_position,
    duration,
    plural,
    sentence,
    verb,
)
from pytracer.analysis.finding import WaitEdge
from pytracer.analysis.job import Job
from pytracer.analysis.state import Wait
from pytracer.analysis.wait_graph import Blockage
from pytracer.ranges import name_ranks
from pytracer.trace.vocabulary import Op

_MOST_LINES = 5
_MOST_EDGES = 64


def typical_wait(blockage: Blockage) -> Wait:
    waiters = set(blockage.waiters)
    waits = [wait for wait in blockage.waits if wait.rank in waiters]
    return next((wait for wait in waits if wait.call.op != Op.UNKNOWN), waits[0])


def position_of(job: Job, blockage: Blockage) -> str:
    return describe_position(blockage.group, job.call_of(typical_wait(blockage)))


def describe_blockage(job: Job, blockage: Blockage) -> list[str]:
    wait = typical_wait(blockage)
    longest = max(own.waited_ns for own in blockage.waits)
    text = verb(blockage.waiters, "waited", "waited")
    if longest:
        text += f" {duration(longest)}"
    if blockage.awaited:
        text += f" for {'any of ' if blockage.any_source else ''}{name_ranks(blockage.awaited)}"
    text += f" in {position_of(job, blockage)}"
    if blockage.timed_out:
        text += ", and timed out"
    elif blockage.failed:
        text += ", which then failed"
    elif blockage.presumed:
        text += " (inferred: the end of a call is not on record)"
    origin = describe_origin(job.ranks[wait.rank].process, job.call_of(wait))
    return [f"{sentence(text)}.", *([f"  at {origin}"] if origin else [])]


def describe_chain(job: Job, blockages: Sequence[Blockage]) -> list[str]:
    lines = [line for shown in blockages[:_MOST_LINES] for line in describe_blockage(job, shown)]
    if rest := blockages[_MOST_LINES:]:
        ranks = [rank for blockage in rest for rank in blockage.waiters]
        lines.append(
            sentence(f"{verb(ranks, 'waits', 'wait')} in {plural(len(rest), 'more call')}.")
        )
    return lines


def edges_of(job: Job, blockages: Sequence[Blockage]) -> tuple[WaitEdge, ...]:
    return tuple(
        WaitEdge(tuple(blockage.waiters), tuple(blockage.awaited), position_of(job, blockage))
        for blockage in blockages[:_MOST_EDGES]
    )
