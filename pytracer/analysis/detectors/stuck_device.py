"""A call that a rank has queued and its device never starts: something earlier is stuck."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.describe import describe_origin, describe_position, duration, sentence, who
from pytracer.analysis.describe_waits import describe_chain, edges_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import RankState, Wait
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    graph = job.wait_graph
    stuck = {rank: wait for rank, state in job.ranks.items() if (wait := _never_started(state))}
    awaiting = [b for b in graph.stalled if b.is_long and stuck.keys() & b.unstarted]
    if awaiting:
        ranks = sorted(stuck.keys() & {rank for b in awaiting for rank in b.unstarted})
        wait = stuck[ranks[0]]
    elif stuck:
        wait = min(stuck.values(), key=lambda own: own.call.issued_ns)
        ranks = [r for r, own in stuck.items() if own.group is wait.group]
    else:
        return
    chain = graph.behind(awaiting)
    yield Finding(
        Kind.STUCK_COLLECTIVE,
        # With nobody kept waiting, it may be only a long step.
        "likely" if awaiting or job.ranks[wait.rank].process.ending else "possible",
        f"{describe_position(wait.group, wait.call)} was queued but never started on "
        f"{name_ranks(ranks)}, so an earlier kernel is stuck there.",
        culprits=tuple(ranks) if awaiting else (),
        group=wait.group.ref,
        seq=wait.call.seq or None,
        evidence=(*_evidence(job, wait), *describe_chain(job, chain)),
        next_steps=(
            f"Look at the work that {name_ranks(ranks)} queues just before that call. "
            "CUDA_LAUNCH_BLOCKING=1 or ASCEND_LAUNCH_BLOCKING=1 stops the host on its line.",
            "If it is always the same card, check its health: nvidia-smi, or npu-smi info.",
        ),
        waits=edges_of(job, chain),
    )


def _never_started(state: RankState) -> Wait | None:
    """Its oldest call on the device, unless one that has started can be what it is behind."""
    timed = [wait for wait in state.holding_waits if wait.on_device]
    if not timed or not timed[0].is_long or any(wait.started for wait in timed):
        return None
    return timed[0]


def _evidence(job: Job, wait: Wait) -> Iterator[str]:
    process = job.ranks[wait.rank].process
    yield sentence(f"the device of {who(process)} did not reach it in {duration(wait.waited_ns)}.")
    if origin := describe_origin(process, wait.call):
        yield f"  at {origin}"
    member = wait.group.members[wait.rank]
    if not wait.call.op.is_point_to_point and member.issued > wait.call.seq:
        yield f"Its host went on, and has queued up to #{member.issued}."
