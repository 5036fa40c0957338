"""An all_to_all in which what is sent is not what is expected."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import GroupState, Job
from pytracer.analysis.rules.blame import Blame
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n
from pytracer.trace.calls import Call, Column
from pytracer.trace.signatures import exchange_counts
from pytracer.trace.vocabulary import Op

_MOST_PAIRS_SHOWN = 4
_MOST_GROUPS = 8


@rule("mismatch.all_to_all_splits")
def all_to_all_splits(job: Job) -> Findings:
    for group in [group for group in job.groups if group.unbalanced_at][:_MOST_GROUPS]:
        members = sorted(group.members.values(), key=lambda member: member.index or 0)
        found = {m.rank: job.collective_at(m, group.unbalanced_at or 0) for m in members}
        calls = {rank: call for rank, call in found.items() if call}
        if len(calls) == group.size:
            yield from _compare(job, group, calls)


@rule("mismatch.all_to_all_totals")
def all_to_all_totals(job: Job) -> Findings:
    """Where no splits are on record, more may still be sent than received, or less."""
    for group, exchanges in _exchanges(job).items():
        seqs, sent, received = np.concatenate(exchanges, axis=1)
        positions, at, members = np.unique(seqs, return_inverse=True, return_counts=True)
        unequal = (members == group.size) & (np.bincount(at, sent - received) != 0)
        for seq in positions[unequal][:1].tolist():
            member = next(iter(group.members.values()))
            call = job.collective_at(member, seq)
            template = N_(
                "At all_to_all #{seq} of {group} the ranks send {sent:,} elements in all and "
                "expect {expected:,}. Dumps hold no splits, so they do not show whose are wrong."
            )
            totals = {"sent": sent[seqs == seq].sum(), "expected": received[seqs == seq].sum()}
            yield Finding(
                Kind.MISMATCH,
                "proven",
                _(template, seq=seq, group=say.group(group), **totals),
                group=group.ref,
                seq=seq,
                evidence=[say.came_from(member.process, call)] if call else [],
                next_steps=[
                    _("Exchange the split sizes first, and use those."),
                    say.trace_next_time(job),
                ],
                is_quoted=True,
            )


def _compare(job: Job, group: GroupState, calls: dict[int, Call]) -> Findings:
    ranks = list(calls)
    counts = [exchange_counts(call, len(ranks)) for call in calls.values()]
    sent, expected = np.array([c[0] for c in counts]), np.array([c[1] for c in counts]).T
    if not (wrong := np.argwhere(sent != expected).tolist()):
        return
    blame = _blame([(ranks[i], ranks[j]) for i, j in wrong], dict(zip(ranks, counts, strict=True)))
    pair = N_("Rank {sender} sends {sent} to rank {receiver}, which expects {expected:,}.")
    evidence: list[str] = [
        _(pair, sender=ranks[i], sent=elements, receiver=ranks[j], expected=expected[i, j])
        for i, j in wrong[:_MOST_PAIRS_SHOWN]
        for elements in [_n("{count:,} element", "{count:,} elements", int(sent[i, j]))]
    ]
    if len(wrong) > _MOST_PAIRS_SHOWN:
        evidence.append(_("{count:,} pairs disagree in all.", count=len(wrong)))
    evidence += [say.came_from(job.ranks[rank].process, calls[rank]) for rank in blame.named[:2]]
    first = calls[blame.named[0]]
    summary = _n(
        "The per-peer splits of {ranks} do not agree with its peers at {call}.",
        "The per-peer splits of {ranks} do not agree with each other at {call}.",
        blame.named,
        call=say.position(group, first),
    )
    advice = _(
        "What rank i sends to rank j must be what j expects from i. Exchange the counts first, "
        "and derive output_split_sizes from them."
    )
    finding = Finding(Kind.MISMATCH, "proven", summary, *blame, group.ref, first.seq, evidence)
    yield replace(finding, next_steps=[advice], began_ns=first.issued_ns)


def _blame(pairs: list[tuple[int, int]], counts: Mapping[int, object]) -> Blame:
    involved = sorted({rank for pair in pairs for rank in pair})
    in_every_pair = [rank for rank in involved if all(rank in pair for pair in pairs)]
    if len(in_every_pair) == 1:
        return Blame(culprits=in_every_pair)
    # One against one, unless all the others use the same splits as one of the two.
    common, users = Counter(counts.values()).most_common(1)[0]
    odd = [rank for rank in in_every_pair if counts[rank] != common]
    is_alone = len(odd) == 1 and users == len(counts) - 1 >= 2
    return Blame(culprits=odd) if is_alone else Blame(suspects=involved)


def _exchanges(job: Job) -> dict[GroupState, list[Column]]:
    """For each member, rows of positions, elements sent and elements received."""
    found: dict[GroupState, list[Column]] = defaultdict(list)
    groups = {group.group.key: group for group in job.groups if group.all_seen}
    for process in (p for p in job.trace.ranks.values() if p.sees.calls_at_one_moment):
        calls = process.calls()
        known = (calls["count_in"] >= 0) & (calls["count_out"] >= 0)
        calls = calls.take((calls["op"] == Op.ALL_TO_ALL) & known)
        for id_ in np.unique(calls["group"]).tolist():
            if group := groups.get(process.groups[id_].key):
                own = calls.take(calls["group"] == id_)
                found[group].append(np.stack([own["seq"], own["count_in"], own["count_out"]]))
    return found
