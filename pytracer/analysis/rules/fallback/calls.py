"""What the calls show when they show no cause."""

from collections import defaultdict

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, inconclusive
from pytracer.analysis.model import SECOND, Job, RankState
from pytracer.analysis.model.processes.traced_deaths import failure_of
from pytracer.analysis.rules.fallback.logs import observations
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, duration

_QUIET_NS = 30 * SECOND
_MOST_SUSPECTS = 4


@rule("fallback.unexplained_wait")
def unexplained_wait(job: Job) -> Findings:
    if not (stalled := job.wait_graph.stalled):
        return
    first = next((blocked for blocked in stalled if not blocked.awaited), stalled[0])
    traced = all(job.ranks[rank].process.sees.life for rank in first.waiters)
    advice: str = _("While it hangs, run pytracer snapshot on each host.")
    later = (b for b in stalled if b.group is first.group and b.seq > first.seq)
    ahead = {rank for b in later for rank in b.waiters} - set(first.waiters)
    if first.unknown:
        rest = _("and nothing shows what {ranks} did", ranks=first.unknown)
        advice = _("Add the whole trace of {ranks}; that would settle it.", ranks=first.unknown)
    elif starting := [rank for rank in first.absent if job.ranks[rank].in_setup]:
        rest = _n(
            "while {ranks} is still setting up a process group",
            "while {ranks} are still setting up a process group",
            starting,
        )
    elif ahead:
        rest = _n("while {ranks} waits in later calls", "while {ranks} wait in later calls", ahead)
    elif elsewhere := {rank for b in stalled for rank in b.waiters} - set(first.waiters):
        rest = _n("while {ranks} waits elsewhere", "while {ranks} wait elsewhere", elsewhere)
    else:
        rest = _("and the evidence does not show why")
    chain = job.wait_graph.behind([first, *stalled])
    suspects = first.unknown if len(first.unknown) <= _MOST_SUSPECTS else []
    if not job.sees.process:
        suspects = job.silent_ranks if first.group.group.is_default else []
    fields = {"call": say.blocked_in(job, first), "rest": rest}
    is_first = first.seq == 1 and first.group.group.is_default and len(first.waiters) > 1
    yield inconclusive(
        _n(
            "{Ranks} is held in {call}, {rest}.",
            "{Ranks} are held in {call}, {rest}.",
            first.waiters,
            **fields,
        ),
        say.transport_first(job) if is_first and job.logs("work_timeout") and not ahead else "",
        advice if traced else say.trace_next_time(job),
        suspects=suspects or (first.waiters if 2 * len(first.waiters) < len(ahead) else ()),
        evidence=[*say.chain(job, chain), *observations(job)],
        waits=say.edges(job, chain),
    ).at(first)


@rule("fallback.dumps")
def dumps(job: Job) -> Findings:
    """The calls are known as of one moment, and none of them is unfinished."""
    if not job.sees_calls or job.traced:
        return
    dumped = [state for state in job.ranks.values() if state.process.sees.every_call]
    if any(group.group.backend == "gloo" for group in job.groups):
        limit = _(
            "gloo's dumps hold no sends, receives, roots or reduce ops, and show a call that "
            "timed out as finished."
        )
    elif job.unseen_ranks or job.trace.problems or not any(state.calls for state in dumped):
        limit = _("The dumps do not cover every rank's calls.")
    else:
        summary = _(
            "The {calls} in the dumps of {count} agree, and all of them finished.",
            **_counts(dumped),
        )
        yield Finding(Kind.HEALTHY, "likely", summary)
        return
    summary = _("The {calls} in the dumps of {count} agree.", **_counts(dumped))
    yield inconclusive(summary, say.trace_next_time(job), evidence=[limit, *observations(job)])


@rule("fallback.unfinished_job")
def unfinished_job(job: Job) -> Findings:
    """No rank waits, but the job has neither ended well nor is it seen to go on."""
    if not job.sees_calls and not job.logs:
        yield inconclusive(_("No rank's collectives are on record."), say.trace_next_time(job))
    states = [state for state in job.ranks.values() if job.traced and state.process.sees.process]
    if not (unclean := [state for state in states if not state.left_cleanly]):
        return
    if ended := [state for state in unclean if state.process.ending]:
        yield _ended_from_outside(ended)
    elif starting := [state.rank for state in unclean if state.in_setup]:
        summary = _n(
            "{Ranks} is still setting up a process group.",
            "{Ranks} are still setting up a process group.",
            starting,
        )
        yield inconclusive(summary, _("If that lasts, run pytracer snapshot on each host."))
    elif (idle_ns := min(state.idle_ns for state in unclean)) > _QUIET_NS:
        summary = _(
            "No rank has made a call for {time}, and the calls on record agree.",
            time=duration(idle_ns),
        )
        if any(state.completion_unknown for state in unclean):
            doubt = _("Whether the last calls finished on the device is not on record.")
            yield inconclusive(summary, say.advice_without_marks(unclean[0]), evidence=[doubt])
        else:
            yield inconclusive(
                summary, _("Run pytracer snapshot on each host to see where they are.")
            )
    elif any(state.process.cut_off for state in unclean) and len(unclean) == len(states):
        summary = _("The calls on record agree, but the traces are cut off.")
        yield inconclusive(summary, say.trace_next_time(job))


@rule("fallback.too_little_evidence")
def too_little_evidence(job: Job) -> Findings:
    """Less evidence never makes a job healthy."""
    seen, world = len(job.ranks), job.trace.world_size
    advice = _("Copy every node's traces into one directory.")
    if job.trace.damaged or job.has_unread_past:
        summary = _("No fault shows, but some traces are damaged or cut off.")
        advice = _("Copy them again, once the job has ended.")
    elif lost := job.recorded_elsewhere:
        summary = _(
            "No fault shows, but the trace of {ranks} was written, and is not here.", ranks=lost
        )
    elif job.traced and seen < world and (2 * seen < world or seen == 1):
        summary = _n(
            "No fault shows, but only {count:,} of {world:,} ranks is on record.",
            "No fault shows, but only {count:,} of {world:,} ranks are on record.",
            seen,
            world=world,
        )
    else:
        return
    yield inconclusive(summary, advice, evidence=[found.summary for found in _agreement(job)])


@rule("fallback.healthy")
def healthy(job: Job) -> Findings:
    yield from _agreement(job)


def _agreement(job: Job) -> Findings:
    if not job.traced:
        return
    states = [state for state in job.ranks.values() if state.process.sees.process]
    if ended := all(state.left_cleanly for state in states):
        summary = N_("The {calls} of {count} agree, and the job ended cleanly.")
    else:
        summary = N_(
            "The {calls} of {count} agree, and the job had not ended when the evidence stops."
        )
    is_whole = ended and not (job.unseen_ranks or job.trace.problems)
    yield Finding(Kind.HEALTHY, "proven" if is_whole else "likely", _(summary, **_counts(states)))


def _counts(states: list[RankState]) -> dict[str, str]:
    calls = _n("{count:,} call", "{count:,} calls", sum(state.calls for state in states))
    return {"calls": calls, "count": _n("{count:,} rank", "{count:,} ranks", len(states))}


def _ended_from_outside(ended: list[RankState]) -> Finding:
    fates: dict[str, list[int]] = defaultdict(list)
    worded: dict[object, str] = {}
    for state in ended:
        if ending := state.process.ending:
            if (way := (ending.how, ending.code, ending.signal, ending.text)) not in worded:
                worded[way] = say.ending(ending)
            fates[worded[way]].append(state.rank)
    evidence = [
        _n("{Ranks} {ended}.", "{Ranks}: each {ended}.", own, ended=fate)
        for fate, own in fates.items()
    ][:4]
    if all(failure_of(state) for state in ended):
        summary = _("Ranks failed because of a peer, but the evidence does not show which.")
        advice = _("Add the other nodes' traces and the job's log.")
    else:
        idle = min(state.idle_ns for state in ended)
        quiet = (
            _(", {time} after its last collective", time=duration(idle)) if idle >= SECOND else ""
        )
        summary = _("The job was ended from outside{when}. The calls on record agree.", when=quiet)
        advice = _("Look in the scheduler's log for a limit or a pre-emption.")
    return inconclusive(summary, advice, evidence=evidence)
