"""A device that does not get as far as its rank's next call: an earlier kernel is stuck there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis.cards import Cards
from pytracer.analysis.describe import (
    describe_origin,
    describe_position,
    duration,
    sentence,
    verb,
    who,
)
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.patience import may_yet_pass, too_early
from pytracer.analysis.state import RankState, Wait
from pytracer.analysis.wait_graph import Blockage
from pytracer.analysis.whereabouts import path_of
from pytracer.ranges import name_ranks

_MOST_DESCRIBED = 2


def detect(job: Job) -> Iterator[Finding]:
    graph = job.wait_graph
    unreached = {r: wait for r, s in job.ranks.items() if (wait := s.unreached) and wait.is_long}
    stuck = unreached.keys() | graph.absent_in_driver
    awaiting = [b for b in graph.stalled if b.is_long and stuck.intersection(b.awaited)]
    if awaiting:
        ranks = sorted(stuck.intersection(rank for b in awaiting for rank in b.awaited))
    elif unreached:
        oldest = min(unreached.values(), key=lambda wait: wait.call.issued_ns)
        ranks = [rank for rank, wait in unreached.items() if wait.group is oldest.group]
    else:
        return
    first = job.ranks[ranks[0]]
    awaiting.sort(key=lambda blockage: first.rank not in blockage.awaited)
    if wait := unreached.get(first.rank):
        finding, stood_ns = _never_started(job, wait, ranks), wait.waited_ns
    else:
        finding, stood_ns = _holds_its_host(job, first, awaiting[0]), first.idle_ns
    chain = graph.behind(awaiting)
    # An untraced kernel that waits for its peers looks like a hung one.
    alone = bool(awaiting) and len(ranks) == 1
    described = (job.ranks[rank] for rank in ranks[:_MOST_DESCRIBED] if awaiting)
    finding = replace(
        finding,
        # With nobody kept waiting, it may be only a long step.
        confidence="likely" if awaiting or first.process.ending else "possible",
        culprits=tuple(ranks) if alone else (),
        suspects=tuple(ranks) if awaiting and not alone else (),
        evidence=(*finding.evidence, *_cards(job, described), *describe_chain(job, chain)),
        next_steps=(
            f"Look at the work that {name_ranks(ranks)} queues just before that. "
            "CUDA_LAUNCH_BLOCKING=1 or ASCEND_LAUNCH_BLOCKING=1 stops the host on its line.",
            "If it is always the same card, check its health: nvidia-smi, or npu-smi info.",
        ),
        waits=edges_of(job, chain),
    )
    if may_yet_pass(job, stood_ns):
        devices = f"the device{'s' * (len(ranks) > 1)} of {verb(ranks, 'has', 'have')}"
        finding = too_early(finding, f"{devices} been busy for {duration(stood_ns)}")
    yield finding


def _never_started(job: Job, wait: Wait, ranks: list[int]) -> Finding:
    process = job.ranks[wait.rank].process
    evidence = [f"The device of {who(process)} did not reach it in {duration(wait.waited_ns)}."]
    if origin := describe_origin(process, wait.call):
        evidence.append(f"  at {origin}")
    member = wait.group.members[wait.rank]
    if not wait.call.op.is_point_to_point and member.issued > wait.call.seq:
        evidence.append(f"Its host went on, and has queued up to #{member.issued}.")
    alike = [rank for rank in ranks if job.ranks[rank].unreached]
    return Finding(
        Kind.STUCK_COLLECTIVE,
        "likely",
        f"{describe_position(wait.group, wait.call)} was queued but never started on "
        f"{name_ranks(alike)}, so an earlier kernel is stuck there.",
        group=wait.group.ref,
        seq=wait.call.seq or None,
        evidence=tuple(evidence),
    )


def _holds_its_host(job: Job, state: RankState, missed: Blockage) -> Finding:
    call = job.last_call(state.process)
    group = call and job.group_of(state.rank, call)
    after = f"after {describe_position(group, call)}" if call and group else "before its first call"
    evidence = [f"The host of {who(state.process)} waits in the device's driver."]
    if state.snapshot and (path := path_of(state.snapshot)):
        evidence.append(f"  at {path}")
    if call and (origin := describe_origin(state.process, call)):
        evidence += ["All its calls have finished. The last one came from", f"  {origin}"]
    return Finding(
        Kind.STUCK_COLLECTIVE,
        "likely",
        sentence(
            f"the device of rank {state.rank} is stuck in a kernel {after}, so that rank never "
            f"issued {position_of(job, missed)}."
        ),
        group=missed.group.ref,
        seq=missed.seq or None,
        evidence=tuple(evidence),
    )


def _cards(job: Job, states: Iterator[RankState]) -> Iterator[str]:
    hosts = hosts_of(job)
    cards = Cards(hosts)
    for state in states:
        if (task := hosts.ranks.get(state.rank)) and (placed := cards.of(task)):
            yield f"Rank {state.rank} runs on {placed.card.in_full}."
