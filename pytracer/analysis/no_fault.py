"""The verdict when no detector has found a fault: healthy, or what would settle it."""

from __future__ import annotations

from pytracer.analysis.deaths import failure_of
from pytracer.analysis.describe import describe_ending, duration, plural, sentence, verb
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.log_summary import observations, silent_ranks, verdict_from_logs
from pytracer.analysis.state import SECOND, RankState
from pytracer.analysis.statements import statements_of, trace_next_time
from pytracer.ranges import name_ranks
from pytracer.trace.vocabulary import DEVICE_MARKS

TRACE_NEXT_TIME = "Trace the next run, on every node: pytracer run -- COMMAND"
_QUIET_NS = 30 * SECOND
_MOST_SUSPECTS = 4


def verdict_without_fault(job: Job) -> Finding:
    states = list(job.ranks.values())
    if job.wait_graph.stalled:
        return _unexplained_wait(job)
    if not any(state.process.header.origin in ("trace", "dump") for state in states):
        if statements_of(job).from_logs:
            return verdict_from_logs(job)
        return _inconclusive("No rank's collectives are on record.", TRACE_NEXT_TIME)
    if not any(state.process.header.origin == "trace" for state in states):
        return _finished_dumps(job)
    states = [state for state in states if state.process.header.origin != "log"]
    unclean = [state for state in states if not state.left_cleanly]
    if ended := [state for state in unclean if state.process.ending]:
        return _ended_from_outside(job, ended)
    if starting := [state.rank for state in unclean if state.in_setup]:
        summary = f"{verb(starting, 'is', 'are')} still setting up a process group."
        return _inconclusive(
            sentence(summary), "If that lasts, run pytracer snapshot on each host."
        )
    if unclean and min(state.idle_ns for state in unclean) > _QUIET_NS:
        return _quiet(unclean)
    if any(state.process.cut_off for state in unclean) and len(unclean) == len(states):
        return _inconclusive(
            "The calls on record agree, but the traces are cut off.", TRACE_NEXT_TIME
        )
    calls = plural(sum(state.calls for state in states), "call")
    how = "had not ended when the evidence stops" if unclean else "ended cleanly"
    return Finding(
        Kind.HEALTHY,
        "likely" if unclean or job.unseen_ranks or job.trace.problems else "proven",
        f"The {calls} of {plural(len(states), 'rank')} agree, and the job {how}.",
    )


def advice_without_marks(state: RankState) -> str:
    """For a rank of whose last call the end is unknown."""
    if not state.flags_seen & DEVICE_MARKS:
        return (
            "Run again with device marks, which name a call that is stuck: leave "
            "PYTRACER_DEVICE_TIMING unset, or set PYTRACER_DEVICE_TIMING=1."
        )
    if state.may_replay_unseen:
        return "Run pytracer snapshot on each host to see where the ranks are."
    return (
        f"The marks of rank {state.rank} went unanswered, so its driver may be stuck: look in "
        "`dmesg -T` there. PYTRACER_DEVICE_TIMING=1 uses marks that CUDA need not answer for."
    )


def _inconclusive(summary: str, advice: str, evidence: tuple[str, ...] = ()) -> Finding:
    return Finding(Kind.INCONCLUSIVE, "possible", summary, evidence=evidence, next_steps=(advice,))


def _finished_dumps(job: Job) -> Finding:
    dumped = [state for state in job.ranks.values() if state.process.header.origin == "dump"]
    calls = plural(sum(state.calls for state in dumped), "call")
    summary = f"The {calls} in the dumps of {plural(len(dumped), 'rank')} agree"
    if any(group.group.backend == "gloo" for group in job.groups):
        limit = (
            "gloo's dumps hold no sends, receives, roots or reduce ops, and show a call that "
            "timed out as finished."
        )
    elif statements_of(job).job_failed:
        return verdict_from_logs(job)
    elif job.unseen_ranks or job.trace.problems or not any(state.calls for state in dumped):
        limit = "The dumps do not cover every rank's calls."
    else:
        return Finding(Kind.HEALTHY, "likely", f"{summary}, and all of them finished.")
    return _inconclusive(f"{summary}.", trace_next_time(job), (limit, *observations(job)))


def _unexplained_wait(job: Job) -> Finding:
    stalled = job.wait_graph.stalled
    first = next((blockage for blockage in stalled if not blockage.awaited), stalled[0])
    summary = f"{verb(first.waiters, 'is', 'are')} held in {position_of(job, first)}"
    traced = all(job.ranks[rank].process.header.origin == "trace" for rank in first.waiters)
    advice = "While it hangs, run pytracer snapshot on each host."
    advice = advice if traced else trace_next_time(job)
    later = (b for b in stalled if b.group is first.group and b.seq > first.seq)
    ahead = sorted({rank for b in later for rank in b.waiters} - set(first.waiters))
    if first.unknown:
        summary += f", and nothing shows what {name_ranks(first.unknown)} did"
        if traced:
            advice = f"Add the whole trace of {name_ranks(first.unknown)}; that would settle it."
    elif starting := [rank for rank in first.absent if job.ranks[rank].in_setup]:
        summary += f", while {verb(starting, 'is', 'are')} still setting up a process group"
    elif ahead:
        summary += f", while {verb(ahead, 'waits', 'wait')} in later calls"
    elif elsewhere := {rank for b in stalled for rank in b.waiters} - set(first.waiters):
        summary += f", while {verb(sorted(elsewhere), 'waits', 'wait')} elsewhere"
    else:
        summary += ", and the evidence does not show why"
    chain = job.wait_graph.behind([first, *stalled])
    suspects = first.unknown if len(first.unknown) <= _MOST_SUSPECTS else []
    if statements_of(job).only_logs:
        suspects = silent_ranks(job) if first.group.group.description == "default_pg" else []
    if not suspects and 2 * len(first.waiters) < len(ahead):
        suspects = first.waiters
    return Finding(
        Kind.INCONCLUSIVE,
        "possible",
        sentence(f"{summary}."),
        suspects=tuple(suspects),
        group=first.group.ref,
        seq=first.seq or None,
        evidence=(*describe_chain(job, chain), *observations(job)),
        next_steps=(advice,),
        waits=edges_of(job, chain),
    )


def _ended_from_outside(job: Job, ended: list[RankState]) -> Finding:
    fates: dict[str, list[int]] = {}
    for state in ended:
        if ending := state.process.ending:
            fates.setdefault(describe_ending(ending), []).append(state.rank)
    evidence = tuple(f"{sentence(name_ranks(r))}: {fate}" for fate, r in list(fates.items())[:4])
    if all(failure_of(state) for state in ended):
        summary = "Ranks failed because of a peer, but the evidence does not show which."
        return _inconclusive(summary, "Add the other nodes' traces and the job's log.", evidence)
    idle = min(state.idle_ns for state in ended)
    quiet = f", {duration(idle)} after its last collective" if idle >= SECOND else ""
    summary = f"The job was ended from outside{quiet}. The calls on record agree."
    return _inconclusive(
        summary, "Look in the scheduler's log for a limit or a pre-emption.", evidence
    )


def _quiet(states: list[RankState]) -> Finding:
    idle = duration(min(state.idle_ns for state in states))
    summary = f"No rank has made a call for {idle}, and the calls on record agree."
    if any(state.completion_unknown for state in states):
        evidence = ("Whether the last calls finished on the device is not on record.",)
        return _inconclusive(summary, advice_without_marks(states[0]), evidence)
    return _inconclusive(summary, "Run pytracer snapshot on each host to see where they are.")
