"""A cycle of waits, across groups or sends and receives."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.common_order import blame_for_cycle
from pytracer.analysis.describe import sentence
from pytracer.analysis.describe_waits import describe_chain, edges_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.wait_graph import Blockage
from pytracer.ranges import name_ranks
from pytracer.trace.vocabulary import Op

_MOST_HOPS_SHOWN = 8


def detect(job: Job) -> Iterator[Finding]:
    cycle = job.wait_graph.cycle
    # Ranks are saved at slightly different moments, so a busy job can show a cycle for an instant.
    if not cycle or not any(blockage.is_long for blockage in cycle):
        return
    blame = blame_for_cycle(job, cycle)
    first = max(cycle, key=lambda blockage: len(blockage.waiters))
    evidence = describe_chain(job, cycle)
    if blame.culprits:
        broke = name_ranks(blame.culprits)
        evidence.append(sentence(f"{broke} entered these calls in another order than the rest."))
    if len(cycle) == 2 and {b.waits[0].call.op for b in cycle} == {Op.SEND, Op.RECV}:
        advice = "A send meets a receive only if both give the same tag and the same group."
    elif all(blockage.is_message for blockage in cycle):
        advice = (
            "Let some ranks send first while their peers receive (even and odd ranks, say), "
            "or post all of them before waiting, with batch_isend_irecv."
        )
    else:
        advice = "Ranks that share several groups must enter them in the same order."
    # A message may have been posted early, and then something else holds its rank.
    unsure = tuple(sorted({b.waiters[0] for b in cycle if _may_not_hold(job, b)}))
    sure = all(b.is_long and not b.presumed for b in cycle) and not unsure
    suspects = unsure if len(unsure) < len(cycle) and not blame.culprits else ()
    yield Finding(
        Kind.DEADLOCK,
        "proven" if sure else "likely",
        f"The waits form a cycle: {_hops(cycle)}.",
        culprits=blame.culprits,
        suspects=blame.suspects or suspects,
        group=first.group.ref,
        seq=first.seq or None,
        evidence=tuple(evidence),
        next_steps=(advice,),
        waits=edges_of(job, job.wait_graph.behind(cycle)),
    )


def _may_not_hold(job: Job, blockage: Blockage) -> bool:
    """Unless its host is seen to wait for the device, and has queued nothing that is unreached."""
    wait = blockage.waits[0]
    state = job.ranks[wait.rank]
    awaited = state.snapshot is not None and state.snapshot.awaits_device
    is_ahead = any(not own.started for own in state.waits)
    return blockage.is_message and wait.on_device and (is_ahead or not awaited)


def _hops(cycle: list[Blockage]) -> str:
    names = [name_ranks(blockage.waiters, 4) for blockage in cycle]
    if len(names) > _MOST_HOPS_SHOWN:
        names[_MOST_HOPS_SHOWN - 2 : -1] = [f"({len(names) - _MOST_HOPS_SHOWN + 1} more)"]
    return " -> ".join([*names, names[0]])
