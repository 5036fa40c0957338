"""A job that ended quietly although its ranks made different numbers of collectives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pytracer.analysis.blame import blame_minority
from pytracer.analysis.describe import describe_origin, describe_position, plural, sentence
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.repeats import CallsAround, hidden_position
from pytracer.analysis.state import GroupState
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    # A rank that is held in its own code needs the call, so there it is the absent who skipped it.
    waiters = (job.ranks[rank] for blockage in job.wait_graph.stalled for rank in blockage.waiters)
    if not all(state.is_destroying for state in waiters):
        return
    for group in job.groups:
        members = group.members.values()
        ended = all(
            m.exact and (job.ranks[m.rank].left_cleanly or job.ranks[m.rank].is_destroying)
            for m in members
        )
        if ended and group.group.aligned and len({member.issued for member in members}) > 1:
            yield from _finding(job, group)
            return


def _finding(job: Job, group: GroupState) -> Iterator[Finding]:
    by_count: dict[int, list[int]] = defaultdict(list)
    for member in group.members.values():
        by_count[member.issued].append(member.rank)
    seq = min(by_count) + 1
    ahead = group.members[by_count[max(by_count)][0]]
    call = job.collective_at(ahead, seq)
    if call is None:
        return
    blame = blame_minority(list(by_count.values()), group.size, group.all_seen)
    issuers = [member.rank for member in group.members.values() if member.issued >= seq]
    position = describe_position(group, call)
    if len(issuers) < len(by_count[seq - 1]):
        summary = (
            f"{name_ranks(issuers)} made an extra call, {position}, that the others never made."
        )
    else:
        summary = (
            f"{name_ranks(by_count[seq - 1])} skipped a call: only the others made {position}."
        )
    behind = CallsAround(job, group.members[by_count[seq - 1][0]], seq)
    origin = describe_origin(ahead.process, call)
    yield Finding(
        Kind.MISMATCH,
        "proven",
        sentence(summary),
        culprits=blame.culprits,
        suspects=blame.suspects,
        group=group.ref,
        seq=seq,
        evidence=(
            *([f"Rank {ahead.rank} came from {origin}"] if origin else []),
            *hidden_position(CallsAround(job, ahead, seq), behind, whole_rounds=True),
            _outcome(job, group),
        ),
        next_steps=("Make every rank of the group issue the same collectives.",),
        table=tuple(
            (name_ranks(r), plural(n, "collective")) for n, r in list(by_count.items())[:5]
        ),
        began_ns=call.issued_ns,
    )


def _outcome(job: Job, group: GroupState) -> str:
    if held := [rank for rank in group.members if job.ranks[rank].is_destroying]:
        return (
            f"destroy_process_group, which waits for every queued call, holds {name_ranks(held)}."
        )
    return "Every rank exited cleanly, so nothing reported it."
