"""An all_to_all in which more is sent than received, or less. Dumps hold totals but no splits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pytracer.analysis.describe import describe_group, describe_origin
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import GroupState
from pytracer.analysis.statements import AFTER_TRACED_FINDINGS, trace_next_time
from pytracer.trace.calls import Column
from pytracer.trace.vocabulary import Op


def detect(job: Job) -> Iterator[Finding]:
    for group, exchanges in _exchanges(job).items():
        seqs, sent, received = np.concatenate(exchanges, axis=1)
        positions, at, members = np.unique(seqs, return_inverse=True, return_counts=True)
        unequal = (members == group.size) & (np.bincount(at, sent - received) != 0)
        for seq in positions[unequal][:1].tolist():
            yield _finding(job, group, seq, sent[seqs == seq].sum(), received[seqs == seq].sum())


def _exchanges(job: Job) -> dict[GroupState, list[Column]]:
    """For each member, rows of positions, elements sent and elements received."""
    found: dict[GroupState, list[Column]] = defaultdict(list)
    groups = {group.group.key: group for group in job.groups if group.all_seen}
    for process in (p for p in job.trace.ranks.values() if p.header.origin == "dump"):
        calls = process.calls()
        known = (calls["count_in"] >= 0) & (calls["count_out"] >= 0)
        calls = calls.take((calls["op"] == Op.ALL_TO_ALL) & known)
        for id_ in np.unique(calls["group"]).tolist():
            if group := groups.get(process.groups[id_].key):
                own = calls.take(calls["group"] == id_)
                found[group].append(np.stack([own["seq"], own["count_in"], own["count_out"]]))
    return found


def _finding(job: Job, group: GroupState, seq: int, sent: int, received: int) -> Finding:
    member = next(iter(group.members.values()))
    call = job.collective_at(member, seq)
    origin = call and describe_origin(member.process, call)
    return Finding(
        Kind.MISMATCH,
        "proven",
        f"At all_to_all #{seq} of {describe_group(group)} the ranks send {sent:,} elements in all "
        f"and expect {received:,}. Dumps hold no splits, so they do not show whose are wrong.",
        group=group.ref,
        seq=seq,
        evidence=(f"Rank {member.rank} came from {origin}",) if origin else (),
        next_steps=("Exchange the split sizes first, and use those.", trace_next_time(job)),
        began_ns=AFTER_TRACED_FINDINGS,
    )
