"""An all_to_all in which a rank sends a peer something other than what that peer expects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from pytracer.analysis.blame import Blame
from pytracer.analysis.describe import describe_group, describe_origin, plural, sentence
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.matching import exchange_counts
from pytracer.analysis.state import GroupState
from pytracer.ranges import name_ranks
from pytracer.trace.calls import Call

_MOST_PAIRS_SHOWN = 4
_MOST_GROUPS = 8


def detect(job: Job) -> Iterator[Finding]:
    for group in [group for group in job.groups if group.unbalanced_at][:_MOST_GROUPS]:
        members = sorted(group.members.values(), key=lambda member: member.index or 0)
        found = {m.rank: job.collective_at(m, group.unbalanced_at or 0) for m in members}
        calls = {rank: call for rank, call in found.items() if call}
        if len(calls) == group.size:
            yield from _compare(job, group, calls)


def _compare(job: Job, group: GroupState, calls: dict[int, Call]) -> Iterator[Finding]:
    ranks = list(calls)
    counts = [exchange_counts(call, len(ranks)) for call in calls.values()]
    sent, expected = np.array([c[0] for c in counts]), np.array([c[1] for c in counts]).T
    wrong = np.argwhere(sent != expected).tolist()
    if not wrong:
        return
    blame = _blame([(ranks[i], ranks[j]) for i, j in wrong], dict(zip(ranks, counts, strict=True)))
    named = blame.culprits or blame.suspects
    evidence = [
        f"Rank {ranks[i]} sends {plural(sent[i, j], 'element')} to rank {ranks[j]}, "
        f"which expects {expected[i, j]:,}."
        for i, j in wrong[:_MOST_PAIRS_SHOWN]
    ]
    if len(wrong) > _MOST_PAIRS_SHOWN:
        evidence.append(f"{len(wrong):,} pairs disagree in all.")
    for rank in named[:2]:
        if origin := describe_origin(job.ranks[rank].process, calls[rank]):
            evidence.append(f"Rank {rank} came from {origin}")
    where = f"all_to_all #{group.unbalanced_at} of {describe_group(group)}"
    versus = "its peers" if len(blame.culprits) == 1 else "each other"
    yield Finding(
        Kind.MISMATCH,
        "proven",
        sentence(
            f"the per-peer splits of {name_ranks(named)} do not agree with {versus} at {where}."
        ),
        culprits=blame.culprits,
        suspects=blame.suspects,
        group=group.ref,
        seq=group.unbalanced_at,
        evidence=tuple(evidence),
        next_steps=(
            "What rank i sends to rank j must be what j expects from i. Exchange the counts "
            "first, and derive output_split_sizes from them.",
        ),
        began_ns=calls[named[0]].issued_ns,
    )


def _blame(pairs: list[tuple[int, int]], counts: Mapping[int, object]) -> Blame:
    involved = sorted({rank for pair in pairs for rank in pair})
    in_every_pair = [rank for rank in involved if all(rank in pair for pair in pairs)]
    if len(in_every_pair) == 1:
        return Blame(culprits=tuple(in_every_pair))
    # One against one, unless all the others use the same splits as one of the two.
    common, users = Counter(counts.values()).most_common(1)[0]
    odd = [rank for rank in in_every_pair if counts[rank] != common]
    if len(odd) == 1 and users == len(counts) - 1 >= 2:
        return Blame(culprits=tuple(odd))
    return Blame(suspects=tuple(involved))
