"""A new_group that some rank skipped, or made out of order.

torch names a group by counting the calls, so every rank must make every one, member or not.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, WaitEdge
from pytracer.analysis.model import Job, RankState
from pytracer.analysis.model.processes.groups_made import GroupsMade, first_difference
from pytracer.analysis.model.processes.rendezvous import LONG_WAIT_NS
from pytracer.analysis.rules.blame import accuse, blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, duration, name_ranks, sentences
from pytracer.common.ranges import unfold
from pytracer.trace.events import Phase

_ADVICE = N_("Call new_group on every rank, member or not, with the same ranks in the same order.")
_MOST_ROWS = 6


class _Stuck(NamedTuple):
    """Ranks that wait in one new_group, or in the first collective of the group that it made."""

    call: Phase
    waiters: list[int]
    waited_ns: int


@rule("startup.new_group")
def new_group(job: Job) -> Findings:
    if not (stuck := [*_inside_new_group(job), *_alone_in_new_group(job)]):
        yield from _from_stacks(job)
        return
    if not (lasting := [found for found in stuck if _has_lasted(job, found)]):
        return
    made = {
        rank: GroupsMade(state.process) for rank, state in job.ranks.items() if _is_whole(state)
    }
    differs_at = first_difference(made.values(), max(found.call.ordinal for found in lasting))
    for first in sorted(lasting, key=lambda found: found.call.ordinal):
        if differs_at and _follows_from(made, first, differs_at):
            yield _reordered(job, made, first, differs_at)
            return
        if finding := _skipped(job, made, first):
            yield finding
            return
    if job.ranks[lasting[0].waiters[0]].in_setup:
        yield _unexplained(job, *lasting)


def _is_whole(state: RankState) -> bool:
    began = any(phase.name == "init_process_group" for phase in state.process.forwards(Phase))
    return began and state.process.sees.life and not state.process.cut_off


def _inside_new_group(job: Job) -> Iterator[_Stuck]:
    alike: dict[tuple[int, str], list[tuple[RankState, Phase]]] = defaultdict(list)
    for state in job.ranks.values():
        if state.phase and state.phase.name == "new_group":
            alike[state.phase.ordinal, state.phase.ranks].append((state, state.phase))
    for own in alike.values():
        waited_ns = max(state.until_ns - call.time_ns for state, call in own)
        yield _Stuck(own[0][1], [state.rank for state, _call in own], waited_ns)


def _alone_in_new_group(job: Job) -> Iterator[_Stuck]:
    """NCCL and HCCL connect a group only in its first collective."""
    for blocked in job.wait_graph.stalled:
        name, members = blocked.group.group.name, blocked.group.members
        has_strangers = any(rank in job.ranks and rank not in members for rank in blocked.unknown)
        if not (blocked.is_long and name.isdecimal() and has_strangers):
            continue
        if call := GroupsMade(job.ranks[blocked.waiters[0]].process).at(int(name)):
            yield _Stuck(call, blocked.waiters, max(w.waited_ns for w in blocked.waits))


def _has_lasted(job: Job, stuck: _Stuck) -> bool:
    failed = any(
        next(job.ranks[r].process.backwards(Phase)).state == "failed" for r in stuck.waiters
    )
    seen = any(rank in job.stacks.snapshots for rank in stuck.waiters)
    others_wait = any(blocked.is_long for blocked in job.wait_graph.stalled)
    return failed or seen or others_wait or stuck.waited_ns > LONG_WAIT_NS


def _follows_from(made: dict[int, GroupsMade], stuck: _Stuck, differs_at: int) -> bool:
    if stuck.call.local or stuck.call.ordinal < differs_at:
        return False
    # A member that is a call behind may have skipped an earlier one.
    calls = (made[rank].at(stuck.call.ordinal) for rank in unfold(stuck.call.ranks) if rank in made)
    return not all(call and call.ranks == stuck.call.ranks for call in calls)


def _reordered(job: Job, made: dict[int, GroupsMade], stuck: _Stuck, ordinal: int) -> Finding:
    calls = {rank: call for rank, own in made.items() if (call := own.at(ordinal))}
    sides: dict[str, list[int]] = defaultdict(list)
    for rank, call in calls.items():
        sides[call.ranks].append(rank)
    blame = blame_minority(list(sides.values()), job.trace.world_size, not job.unseen_ranks)
    rows = [
        (name_ranks(ranks, 4), _("new_group of {ranks:4}", ranks=unfold(listed)), site)
        for listed, ranks in list(sides.items())[:_MOST_ROWS]
        for site in [say.site(job.ranks[ranks[0]].process, calls[ranks[0]].site)]
    ]
    summary = N_("The ranks made different groups in their call #{number}.")
    if blame.culprits:
        summary = N_(
            "{Ranks} skipped or reordered a new_group: the ranks made different groups in "
            "their call #{number}."
        )
    summary = _(summary, ranks=blame.culprits, number=ordinal)
    finding = Finding(Kind.COMM_INIT, "proven", summary, *blame, table=rows)
    return replace(finding, evidence=_evidence(job, stuck), next_steps=[_(_ADVICE)])


def _skipped(job: Job, made: dict[int, GroupsMade], stuck: _Stuck) -> Finding | None:
    graph, members = job.wait_graph, unfold(stuck.call.ranks)

    def has_made_it(rank: int) -> bool:
        if stuck.call.local:
            return any(call.ranks == stuck.call.ranks for call in made[rank].calls)
        return made[rank].count >= stuck.call.ordinal

    waiters = set(stuck.waiters)

    def is_free(state: RankState) -> bool:
        held = graph.held_by.get(state.rank, ())
        blamed = {other for blocked in held for other in (*blocked.awaited, *blocked.unknown)}
        is_recent = state.process.ending or state.until_ns + state.slack_ns >= stuck.call.time_ns
        return bool(is_recent and not state.in_setup and (not held or blamed & waiters))

    if not (
        absent := [r for r in members if r in made and not has_made_it(r) and is_free(job.ranks[r])]
    ):
        return None
    first = absent[0]
    went_on = first in graph.held_by or job.ranks[first].has_left
    stall = (
        say.stall(job.stacks.cause(first))
        if first in job.stacks.snapshots and not went_on
        else None
    )
    call = _("new_group #{number}, of {ranks}", number=stuck.call.ordinal, ranks=members)
    summary = sentences(
        _(
            "{Absent} never called {call}, so {ranks} cannot finish making it.",
            absent=absent,
            call=call,
            ranks=stuck.waiters,
        ),
        _("Rank {rank} {clause}.", rank=first, clause=stall.clause) if stall else "",
    )
    where = stall.evidence if stall else say.whereabouts(job, job.ranks[first])
    return Finding(
        Kind.COMM_INIT,
        "proven" if went_on else "likely",
        summary,
        absent,
        evidence=[*_evidence(job, stuck), *where],
        next_steps=[stall.advice if stall else "", _(_ADVICE)],
        waits=[WaitEdge(stuck.waiters, absent, call), *say.edges(job, graph.stalled)],
    )


def _unexplained(job: Job, stuck: _Stuck, *others: _Stuck) -> Finding:
    call = f"new_group #{stuck.call.ordinal}"
    wait = _n("{ranks} waits in {call}", "{ranks} wait in {call}", stuck.waiters, call=call)
    if unseen := [rank for rank in unfold(stuck.call.ranks) if rank not in job.ranks]:
        summary = _("{Wait}; nothing shows what {ranks} did.", wait=wait, ranks=unseen)
        advice = _("Add the other nodes' traces.")
    else:
        summary = _("{Wait}; the calls on record agree.", wait=wait)
        advice = _("Check the network between these ranks.")
    elsewhere = (rank for other in others for rank in other.waiters)
    summary = sentences(summary, say.stuck_elsewhere(elsewhere, stuck.waiters))
    finding = Finding(Kind.COMM_INIT, "possible", summary, suspects=unseen, next_steps=[advice])
    return replace(finding, evidence=_evidence(job, stuck))


def _from_stacks(job: Job) -> Findings:
    stacks = job.stacks
    making = [rank for rank in stacks.snapshots if stacks.setup_step(rank) == "new_group"]
    if not making or not all(
        stacks.is_all_there_is(r) and not stacks.snapshots[r].moving for r in making
    ):
        return
    wait = _n("{ranks} waits in {call}", "{ranks} wait in {call}", making, call="new_group")
    elsewhere = stacks.snapshots.keys() - making
    summary = _n(
        "{Wait}, while {ranks} is elsewhere.",
        "{Wait}, while {ranks} are elsewhere.",
        elsewhere,
        wait=wait,
    )
    yield Finding(
        Kind.COMM_INIT,
        "likely" if stacks.held else "possible",
        summary if elsewhere else _("{Wait}.", wait=wait),
        *accuse(elsewhere, stacks.held and len(elsewhere) < len(making) and not job.unseen_ranks),
        table=say.stack_table(job),
        next_steps=[_(_ADVICE)],
    )


def _evidence(job: Job, stuck: _Stuck) -> list[str]:
    fields = {
        "ranks": stuck.waiters,
        "time": duration(stuck.waited_ns),
        "number": stuck.call.ordinal,
    }
    waited = _("{Ranks} waited {time} for the group of new_group #{number}.", **fields)
    origin = say.stack(job.ranks[stuck.waiters[0]].process.stack(stuck.call.site))
    return [waited, say.at(origin), *say.chain(job, job.wait_graph.stalled[:2])]
