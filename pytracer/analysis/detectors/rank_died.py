"""The rank that crashed, raised or was killed first."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from pytracer.analysis.deaths import (
    advice_after,
    device_error_of,
    failure_of,
    first_deaths,
    outside_kill,
)
from pytracer.analysis.describe import (
    describe_ending,
    describe_origin,
    describe_position,
    describe_stack,
    sentence,
    who,
)
from pytracer.analysis.describe_waits import edges_of
from pytracer.analysis.finding import Confidence, Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND, RankState
from pytracer.analysis.statements import quotes, statements_of
from pytracer.ranges import name_ranks
from pytracer.trace.process import Ending

_HANG_NS = 30 * SECOND


def detect(job: Job) -> Iterator[Finding]:
    deaths = first_deaths(job)
    if not deaths:
        return
    state, ending = deaths[0]
    alike = sorted(s.rank for s, e in deaths if _manner(e) == _manner(ending))
    subject = who(state.process) if len(alike) == 1 else name_ranks(alike)
    graph = job.wait_graph
    held = [b for b in graph.blockages if state.rank in b.absent or state.rank in b.waiters]
    # On gloo it is often the innocent side of a size mismatch that aborts.
    maybe_victim = ending.signal == signal.SIGABRT and any(not b.fully_seen for b in held)
    # Unlike deaths on clocks that cannot be compared: either may have caused the other.
    rivals = [s.rank for s, _ in deaths if s.rank not in alike and _is_unordered(job, s, state)]
    unsure = maybe_victim or bool(rivals)
    in_hang = all(_killed_in_a_hang(job, *death) for death in deaths)
    confidence: Confidence = "likely" if ending.how == "vanished" else "proven"
    yield Finding(
        Kind.RANK_DIED,
        "possible" if unsure or in_hang else confidence,
        sentence(
            f"{subject} died first: {'it' if len(alike) == 1 else 'each'} {describe_ending(ending)}"
        ).rstrip(".")
        + ".",
        culprits=() if unsure else tuple(alike),
        suspects=tuple(sorted([*alike, *rivals])) if unsure else (),
        group=held[0].group.ref if held else None,
        seq=held[0].seq or None if held else None,
        evidence=(*_last_moments(job, state, ending), *_aftermath(job, set(alike))),
        next_steps=(advice_after(ending, state.rank, state.process.header.host),),
        waits=edges_of(job, [blockage for blockage in held if blockage.awaited]),
        began_ns=ending.time_ns,
    )


def _killed_in_a_hang(job: Job, state: RankState, ending: Ending) -> bool:
    """People kill the ranks of a job that hangs. Whoever those waited for comes first."""
    blockages = (b for b in job.wait_graph.held_by.get(state.rank, ()) if b.awaited)
    own = (wait for blockage in blockages for wait in blockage.waits if wait.rank == state.rank)
    return bool(outside_kill(ending)) and any(w.is_long and w.waited_ns >= _HANG_NS for w in own)


def _is_unordered(job: Job, one: RankState, other: RankState) -> bool:
    hosts = {one.process.header.host, other.process.header.host}
    return len(hosts) > 1 and bool(hosts & job.unordered_hosts)


def _manner(ending: Ending) -> tuple[object, ...]:
    return (ending.how, ending.text.partition(":")[0] if ending.text else ending.code)


def _last_moments(job: Job, state: RankState, ending: Ending) -> Iterator[str]:
    yield from quotes(
        [s for s in statements_of(job)("exception", "exit") if s.rank == state.rank], 2
    )
    if error := device_error_of(state):
        yield f"Its device reported {error}."
    if stack := describe_stack(ending.stack):
        yield f"Rank {state.rank} raised at {stack}"
    call = job.last_call(state.process)
    group = call and job.group_of(state.rank, call)
    if call and group:
        how = (
            "was inside"
            if any(w.call.call == call.call for w in state.holding_waits)
            else "last issued"
        )
        yield f"Rank {state.rank} {how} {describe_position(group, call)}."
        if origin := describe_origin(state.process, call):
            yield f"  at {origin}"


def _aftermath(job: Job, first: set[int]) -> Iterator[str]:
    fates: dict[str, list[int]] = {}
    for state in (state for state in job.ranks.values() if state.rank not in first):
        ending, failure = state.process.ending, failure_of(state)
        if failure:
            fates.setdefault(failure.value.replace("its ", "the "), []).append(state.rank)
        elif ending and not state.left_cleanly:
            fate = "got the launcher's signal" if outside_kill(ending) > 0 else "ended too"
            fates.setdefault(fate, []).append(state.rank)
    if fates:
        parts = "; ".join(f"{name_ranks(ranks)} {fate}" for fate, ranks in fates.items())
        yield f"Consequences: {parts}."
