"""Without device marks, a job whose hosts have all gone quiet may be idle or stuck."""

from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, inconclusive
from pytracer.analysis.model import Job, RankState
from pytracer.analysis.model.processes.traced_deaths import ended_by_watchdog
from pytracer.analysis.model.state import outside_kill
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, _n, duration, sentences


@rule("waits.completion_unknown")
def completion_unknown(job: Job) -> Findings:
    yield from _behind_the_others(job) if job.wait_graph.stalled else _all_quiet(job)


def _behind_the_others(job: Job) -> Findings:
    """A host that waits for its device falls behind the hosts that do not, whoever is at fault."""
    for blocked in job.wait_graph.stalled:
        states = (job.ranks[rank] for rank in blocked.unknown if rank in job.ranks)
        if ranks := [state.rank for state in states if state.may_await_earlier_call]:
            first = job.ranks[ranks[0]]
            where = _n(
                "{Ranks} waits{maybe} for the device, short of {call}.",
                "{Ranks} wait{maybe} for the device, short of {call}.",
                ranks,
                maybe="" if first.snapshot and first.snapshot.awaits_device else _(", it seems,"),
                call=say.blocked_in(job, blocked),
            )
            why = _("Either a kernel is stuck there, or an earlier collective is stuck everywhere.")
            doubt = inconclusive(
                sentences(where, why), say.advice_without_marks(first), suspects=ranks
            )
            yield replace(doubt, evidence=say.chain(job, [blocked]), table=say.stack_table(job)).at(
                blocked
            )
            return
    if ranks := [rank for rank in job.wait_graph.roots if _may_wait_unseen(job.ranks[rank])]:
        summary = _(
            "Whether the last call of {ranks} finished on the device is not on record. If it did "
            "not, the hang began there.",
            ranks=ranks,
        )
        advice = say.advice_without_marks(job.ranks[ranks[0]])
        yield Finding(Kind.WARNING, "possible", summary, next_steps=[advice])


def _may_wait_unseen(state: RankState) -> bool:
    crashed = state.process.ending is not None and not outside_kill(state.process.ending)
    unknown = state.process.sees.life and state.completion_unknown and state.on_accelerator
    return unknown and not (state.left_cleanly or state.snapshots or crashed)


def _all_quiet(job: Job) -> Findings:
    present = [s for s in job.ranks.values() if s.process.sees.life and not s.left_cleanly]
    unknown = [state for state in present if state.completion_unknown and state.on_accelerator]
    if not unknown or not all(state.is_long(state.idle_ns) for state in present):
        return
    first = unknown[0]
    evidence: list[str] = []
    if last := job.last_call(first):
        evidence.append(
            _("Rank {rank} last queued {call}.", rank=first.rank, call=say.position(*last))
        )
        evidence.append(say.source(first.process, last[1]))
    if aborted := [state.rank for state in present if ended_by_watchdog(state)]:
        evidence.append(_("{Ranks} then aborted, as after a timeout.", ranks=aborted))
    if any(state.may_replay_unseen for state in unknown):
        evidence.append(_("Calls were captured in graphs, whose replays leave no record."))
    quiet = _n(
        "The calls on record agree, and {ranks} has made none for {time}.",
        "The calls on record agree, and {ranks} have made none for {time}.",
        [state.rank for state in unknown],
        time=duration(min(state.idle_ns for state in unknown)),
    )
    summary = sentences(quiet, _("Whether the last ones finished on the device is not on record."))
    advice = say.advice_without_marks(first)
    yield inconclusive(summary, advice, evidence=evidence, table=say.stack_table(job))
