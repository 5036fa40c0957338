"""A new_group that some rank skipped, or made out of order.

torch names a group by counting the calls, so every rank must make every one, member or not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytracer.analysis.blame import blame_minority
from pytracer.analysis.describe import describe_stack, duration, sentence, short_site, verb
from pytracer.analysis.describe_waits import describe_chain, edges_of
from pytracer.analysis.detectors.missing_rank import whereabouts
from pytracer.analysis.finding import Finding, Kind, WaitEdge
from pytracer.analysis.job import Job
from pytracer.analysis.meetings import LONG_WAIT_NS
from pytracer.analysis.state import RankState
from pytracer.analysis.stills import Stills
from pytracer.ranges import name_ranks, unfold
from pytracer.trace.process import Event

_ADVICE = "Call new_group on every rank, member or not, with the same ranks in the same order."
_MOST_ROWS = 6


@dataclass(frozen=True)
class _Stuck:
    """Ranks that wait in one new_group, or in the first collective of the group that it made."""

    call: Event
    waiters: list[int]
    waited_ns: int

    @property
    def ordinal(self) -> int:
        return int(self.call.data["ordinal"])

    @property
    def members(self) -> str:
        return str(self.call.data["ranks"])


def detect(job: Job) -> Iterator[Finding]:
    stills = Stills(job)
    stuck = [*_inside_new_group(job), *_alone_in_new_group(job)]
    if not stuck:
        yield from _from_stacks(stills)
        return
    made = {rank: _creations(state) for rank, state in job.ranks.items() if _is_whole(state)}
    for first in sorted(stuck, key=lambda found: found.ordinal):
        finding = _reordered(job, made, first) or _skipped(job, stills, made, first)
        if finding and _has_lasted(job, stills, first):
            yield finding
            return
    if lasting := [found for found in stuck if _has_lasted(job, stills, found)]:
        yield from _unexplained(job, lasting[0])


def _is_whole(state: RankState) -> bool:
    began = (e for e in state.process.named("phase") if e.data.get("name") == "init_process_group")
    return state.process.header.origin == "trace" and not state.process.cut_off and any(began)


def _creations(state: RankState) -> list[Event]:
    """Since the latest init_process_group, which starts the count again."""
    made: list[Event] = []
    for event in state.process.named("phase"):
        if event.data.get("name") == "init_process_group":
            made = []
        elif event.data.get("name") == "new_group" and event.data.get("state") == "began":
            made.append(event)
    return made


def _counted(made: list[Event]) -> list[Event]:
    return [event for event in made if not event.data.get("local")]


def _inside_new_group(job: Job) -> Iterator[_Stuck]:
    camps: dict[tuple[object, ...], list[RankState]] = defaultdict(list)
    for state in job.ranks.values():
        if state.phase and state.phase.data.get("name") == "new_group":
            camps[state.phase.data.get("ordinal"), state.phase.data.get("ranks")].append(state)
    for states in camps.values():
        waited = max(state.until_ns - state.phase.time_ns for state in states if state.phase)
        if call := states[0].phase:
            yield _Stuck(call, [state.rank for state in states], waited)


def _alone_in_new_group(job: Job) -> Iterator[_Stuck]:
    """NCCL and HCCL connect a group only in its first collective."""
    for blockage in job.wait_graph.stalled:
        name, strangers = blockage.group.group.name, set(blockage.unknown) & set(job.ranks)
        if blockage.is_long and name.isdecimal() and strangers - set(blockage.group.members):
            for call in _counted(_creations(job.ranks[blockage.waiters[0]])):
                if call.data.get("ordinal") == int(name):
                    yield _Stuck(call, blockage.waiters, max(w.waited_ns for w in blockage.waits))


def _has_lasted(job: Job, stills: Stills, stuck: _Stuck) -> bool:
    states = [job.ranks[rank] for rank in stuck.waiters]
    failed = any(s.process.named("phase")[-1].data.get("state") == "failed" for s in states)
    seen = any(rank in stills.snapshots for rank in stuck.waiters)
    others_wait = any(blockage.is_long for blockage in job.wait_graph.stalled)
    return failed or seen or others_wait or stuck.waited_ns > LONG_WAIT_NS


def _reordered(job: Job, made: dict[int, list[Event]], stuck: _Stuck) -> Finding | None:
    histories = {rank: _counted(calls) for rank, calls in made.items()}
    at = stuck.ordinal - 1
    members = [histories[rank] for rank in unfold(stuck.members) if rank in histories]
    # A member that is a call behind may have skipped an earlier one.
    behind = any(len(calls) <= at for calls in members)
    if stuck.call.data.get("local") or not (
        behind or any(calls[at].data["ranks"] != stuck.members for calls in members)
    ):
        return None
    for index in range(at + 1):
        camps: dict[str, list[int]] = defaultdict(list)
        for rank, calls in histories.items():
            if len(calls) > index:
                camps[calls[index].data["ranks"]].append(rank)
        if len(camps) > 1:
            return _divergence(job, histories, camps, index, stuck)
    return None


def _divergence(
    job: Job,
    histories: dict[int, list[Event]],
    camps: dict[str, list[int]],
    index: int,
    stuck: _Stuck,
) -> Finding:
    blame = blame_minority(list(camps.values()), job.trace.world_size, not job.unseen_ranks)
    rows = [
        (name_ranks(ranks, 4), f"new_group of {name_ranks(unfold(members), 4)}", site)
        for members, ranks in camps.items()
        for call in [histories[ranks[0]][index]]
        for site in [short_site(job.ranks[ranks[0]].process, call.data.get("site", 0))]
    ]
    who = f"{name_ranks(blame.culprits)} skipped or reordered a new_group: " * bool(blame.culprits)
    return Finding(
        Kind.COMM_INIT,
        "proven",
        sentence(f"{who}the ranks made different groups in their call #{index + 1}."),
        culprits=blame.culprits,
        suspects=blame.suspects,
        table=tuple(rows[:_MOST_ROWS]),
        evidence=tuple(_evidence(job, stuck)),
        next_steps=(_ADVICE,),
    )


def _skipped(
    job: Job, stills: Stills, made: dict[int, list[Event]], stuck: _Stuck
) -> Finding | None:
    def has_made_it(rank: int) -> bool:
        if stuck.call.data.get("local"):
            return any(call.data["ranks"] == stuck.members for call in made[rank])
        return len(_counted(made[rank])) >= stuck.ordinal

    def is_held_by_others(rank: int) -> bool:
        held = job.wait_graph.held_by.get(rank, ())
        blamed = {other for blockage in held for other in (*blockage.awaited, *blockage.unknown)}
        return job.ranks[rank].in_setup or bool(held and not blamed & set(stuck.waiters))

    def is_recent(rank: int) -> bool:
        state = job.ranks[rank]
        return bool(state.process.ending) or state.until_ns + state.slack_ns >= stuck.call.time_ns

    members = [rank for rank in unfold(stuck.members) if rank in made]
    absent = [
        r for r in members if not has_made_it(r) and not is_held_by_others(r) and is_recent(r)
    ]
    if not absent:
        return None
    graph, first = job.wait_graph, absent[0]
    went_on = first in graph.held_by or job.ranks[first].has_left
    holdup = stills.holdup(first) if first in stills.snapshots and not went_on else None
    fate = f" Rank {first} {holdup.clause}." if holdup else ""
    group = f"new_group #{stuck.ordinal}, of {name_ranks(unfold(stuck.members))}"
    return Finding(
        Kind.COMM_INIT,
        "proven" if went_on else "likely",
        sentence(f"{name_ranks(absent)} never called {group}, so {name_ranks(stuck.waiters)} ")
        + f"cannot finish making it.{fate}",
        culprits=tuple(absent),
        evidence=(
            *_evidence(job, stuck),
            *(holdup.evidence if holdup else whereabouts(job, job.ranks[first])),
        ),
        next_steps=(holdup.advice, _ADVICE) if holdup else (_ADVICE,),
        waits=(WaitEdge(tuple(stuck.waiters), tuple(absent), group), *edges_of(job, graph.stalled)),
    )


def _unexplained(job: Job, stuck: _Stuck) -> Iterator[Finding]:
    if not job.ranks[stuck.waiters[0]].in_setup:
        return
    unseen = [rank for rank in unfold(stuck.members) if rank not in job.ranks]
    why = f"nothing shows what {name_ranks(unseen)} did" if unseen else "the calls on record agree"
    yield Finding(
        Kind.COMM_INIT,
        "possible",
        sentence(f"{verb(stuck.waiters, 'waits', 'wait')} in new_group #{stuck.ordinal}; {why}."),
        suspects=tuple(unseen),
        evidence=tuple(_evidence(job, stuck)),
        next_steps=(
            "Add the other nodes' traces." if unseen else "Check the network between these ranks.",
        ),
    )


def _from_stacks(stills: Stills) -> Iterator[Finding]:
    making = [rank for rank in stills.snapshots if stills.setup_step(rank) == "new_group"]
    elsewhere = [rank for rank in stills.snapshots if rank not in making]
    if not making or not all(
        stills.is_untraced(r) and not stills.snapshots[r].moving for r in making
    ):
        return
    clear = bool(stills.held) and len(elsewhere) < len(making) and not stills.job.unseen_ranks
    others = f", while {verb(elsewhere, 'is', 'are')} elsewhere" if elsewhere else ""
    yield Finding(
        Kind.COMM_INIT,
        "likely" if stills.held else "possible",
        sentence(f"{verb(making, 'waits', 'wait')} in new_group{others}."),
        culprits=tuple(elsewhere) if clear else (),
        suspects=() if clear else tuple(elsewhere),
        table=stills.table(stills.snapshots),
        next_steps=(_ADVICE,),
    )


def _evidence(job: Job, stuck: _Stuck) -> Iterator[str]:
    process = job.ranks[stuck.waiters[0]].process
    waited = f"{name_ranks(stuck.waiters)} waited {duration(stuck.waited_ns)}"
    yield sentence(f"{waited} for the group of new_group #{stuck.ordinal}.")
    if origin := describe_stack(process.stack(stuck.call.data.get("site", 0))):
        yield f"  at {origin}"
    yield from describe_chain(job, job.wait_graph.stalled[:2])
