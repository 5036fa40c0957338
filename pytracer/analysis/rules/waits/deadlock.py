"""A cycle of waits, across groups or sends and receives."""

from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import BlockedCall, Job
from pytracer.analysis.model.paths.divergence import find_divergence
from pytracer.analysis.rules.rule import rule
from pytracer.analysis.rules.waits.deadlock_blame import blame_for_cycle
from pytracer.common.message import _, name_ranks
from pytracer.trace.vocabulary import Op

_MOST_HOPS_SHOWN = 8


@rule("waits.deadlock")
def deadlock(job: Job) -> Findings:
    cycle = job.wait_graph.cycle
    # Ranks are saved at slightly different moments, so a busy job can show a cycle for an instant.
    if not any(blocked.is_long for blocked in cycle):
        return
    culprits, suspects = blame_for_cycle(job, cycle)
    evidence = say.chain(job, cycle)
    if culprits:
        evidence.append(
            _("{Ranks} entered these calls in another order than the rest.", ranks=culprits)
        )
    if len(cycle) == 2 and {b.waits[0].call.op for b in cycle} == {Op.SEND, Op.RECV}:
        advice = _("A send meets a receive only if both give the same tag and the same group.")
    elif all(blocked.is_message for blocked in cycle):
        advice = _(
            "Let some ranks send first while their peers receive (even and odd ranks, say), "
            "or post all of them before waiting, with batch_isend_irecv."
        )
    else:
        advice = _("Ranks that share several groups must enter them in the same order.")
    # A message may have been posted early, and then something else holds its rank.
    unsure = sorted({b.waiters[0] for b in cycle if _may_not_hold(job, b)})
    finding = Finding(
        Kind.DEADLOCK,
        "proven" if all(b.is_long and not b.inferred for b in cycle) and not unsure else "likely",
        _("The waits form a cycle: {path}.", path=_hops(cycle)),
        culprits,
        suspects or (unsure if len(unsure) < len(cycle) and not culprits else ()),
        evidence=evidence,
        next_steps=[advice],
        waits=say.edges(job, job.wait_graph.behind(cycle)),
    ).at(max(cycle, key=lambda blocked: len(blocked.waiters)))
    if len(cycle) == 2 and all(b.seq and not b.is_message for b in cycle):
        own, other = sorted(cycle, key=lambda b: -len(set(culprits) & set(b.waiters)))
        pair = [min(set(a.waiters) & set(b.awaited)) for a, b in ((own, other), (other, own))]
        found = find_divergence(job, pair, [own.group, other.group], own.seq)
        if found and found.fork:
            finding = replace(say.with_cause(finding, found), next_steps=[advice])
    yield finding


def _may_not_hold(job: Job, blocked: BlockedCall) -> bool:
    """Unless its host is seen to wait for the device, and has queued nothing that is unreached."""
    wait = blocked.waits[0]
    state = job.ranks[wait.rank]
    awaited = state.snapshot is not None and state.snapshot.awaits_device
    is_ahead = any(not own.started for own in state.waits)
    return blocked.is_message and wait.on_device and (is_ahead or not awaited)


def _hops(cycle: list[BlockedCall]) -> str:
    # Others may wait in the same calls, but nobody waits for them.
    def named(hops: range) -> list[str]:
        return [name_ranks({*cycle[n].waiters} & {*cycle[n - 1].awaited}, 4) for n in hops]

    hops = range(len(cycle))
    if len(hops) > _MOST_HOPS_SHOWN:
        more = _("({count} more)", count=len(hops) - _MOST_HOPS_SHOWN + 1)
        names = [*named(hops[: _MOST_HOPS_SHOWN - 2]), more, *named(hops[-1:])]
    else:
        names = named(hops)
    return " -> ".join([*names, names[0]])
