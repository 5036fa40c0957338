"""Ranks that issued different collectives at one position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytracer.analysis.blame import Blame, blame_minority
from pytracer.analysis.describe import (
    describe_data,
    describe_group,
    describe_options,
    describe_origin,
    sentence,
    verb,
)
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.hidden_clash import first_real_clash
from pytracer.analysis.job import Job
from pytracer.analysis.ledger import CLASHES_KEPT
from pytracer.analysis.matching import differences
from pytracer.analysis.mismatch_advice import advise
from pytracer.analysis.shifts import explain_shift
from pytracer.analysis.state import GroupState, Member
from pytracer.ranges import name_ranks
from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import Op

_MOST_CAMPS_SHOWN = 5
_MOST_GROUPS = 32


@dataclass(slots=True)
class Camp:
    """The ranks that issued the same thing, and one of them to speak for all."""

    ranks: list[int]
    member: Member
    call: Call

    @property
    def label(self) -> str:
        return self.member.process.label(self.call.label)


def detect(job: Job) -> Iterator[Finding]:
    clashing = [g for g in job.groups if any(member.clashes for member in g.members.values())]
    clashing.sort(key=lambda group: min(member.issued_ns for member in group.members.values()))
    for group in clashing[:_MOST_GROUPS]:
        positions = sorted({seq for member in group.members.values() for seq in member.clashes})
        for seq in positions[:CLASHES_KEPT]:
            if len(camps := _camps_at(job, group, seq)) > 1:
                yield _finding(job, group, seq, camps)
                break
        else:
            hidden = first_real_clash(job, group) if len(positions) >= CLASHES_KEPT else None
            if hidden and len(camps := _camps_at(job, group, hidden, one_by_one=True)) > 1:
                yield _finding(job, group, hidden, camps)


def _camps_at(job: Job, group: GroupState, seq: int, one_by_one: bool = False) -> list[Camp]:
    """Largest first."""
    alike: dict[int | None, list[Member]] = defaultdict(list)
    for member in group.members.values():
        if member.has_call_at(seq):
            alike[member.rank if one_by_one else member.clashes.get(seq)].append(member)
    camps: list[Camp] = []
    ordered = sorted(alike.values(), key=len, reverse=True)
    found = [(members, call) for members in ordered if (call := job.collective_at(members[0], seq))]
    for members, call in sorted(found, key=lambda pair: not pair[1].label):
        ranks = [member.rank for member in members]
        # A log that omits a field gives another signature, but no disagreement.
        homes = [camp for camp in camps[:8] if not differences(camp.call, call)]
        if not homes:
            camps.append(Camp(ranks, members[0], call))
        elif call.label or not homes[0].call.label or len(homes) == 1:  # or it cannot say which
            homes[0].ranks += ranks
    return sorted(camps, key=lambda camp: -len(camp.ranks))


def _finding(job: Job, group: GroupState, seq: int, camps: list[Camp]) -> Finding:
    blame = blame_minority([camp.ranks for camp in camps], group.size, group.all_seen)
    usual, odd = camps[:2]
    if job.trace.damaged and 2 * len(usual.ranks) <= group.size:  # the damage may hide the majority
        blame = Blame(suspects=blame.culprits or blame.suspects)
    fields = differences(usual.call, odd.call)
    shown = camps[:_MOST_CAMPS_SHOWN]
    steps = (job.step_of(camp.member.process, camp.call) for camp in (usual, odd))
    step = min(filter(None, steps), default=None)
    shift = explain_shift(job, odd.member, usual.member, seq)
    evidence = [
        *_agreement(camps, seq, step),
        *_origins(shown[:3]),
        *([shift.text, *shift.earlier] if shift else []),
        *_limits(group, camps, blame),
    ]
    table = [_row(job, group, camp) for camp in shown]
    if rest := [rank for camp in camps[_MOST_CAMPS_SHOWN:] for rank in camp.ranks]:
        table.append((name_ranks(rest), "other calls"))
    stacks = [camp.member.process.stack(camp.call.site) for camp in (usual, odd)]
    if barrier := any(map(_may_be_barrier, (usual, odd))) and "size" in fields:
        evidence.append("An all_reduce of 1 element is how NCCL and HCCL log a barrier.")
    causes = ["op"] if shift or barrier else fields  # then no padding or casting would help
    suspect_from = None if shift and shift.earlier else step
    return Finding(
        Kind.MISMATCH,
        "proven",
        _summary(group, seq, fields, camps, blame),
        culprits=blame.culprits,
        suspects=blame.suspects,
        group=group.ref,
        seq=seq,
        evidence=tuple(evidence),
        next_steps=advise(causes, usual.call.op, stacks, suspect_from, [usual.label, odd.label]),
        table=tuple(table),
        began_ns=min(camp.call.issued_ns for camp in shown),
    )


def _may_be_barrier(camp: Camp) -> bool:
    logged = camp.member.process.header.origin == "log"
    return logged and (camp.call.op, camp.call.count_in) == (Op.ALL_REDUCE, 1)


def _summary(
    group: GroupState, seq: int, fields: list[str], camps: list[Camp], blame: Blame
) -> str:
    where = f"collective #{seq} of {describe_group(group)}"
    usual, odd = camps[:2]
    what = f"a different {' and '.join(fields)}"
    if fields == ["op"] and len(camps) == 2:
        return sentence(
            f"{name_ranks(odd.ranks)} issued {odd.call.op} at {where}, "
            f"where {name_ranks(usual.ranks)} issued {usual.call.op}."
        )
    if "parameter" in fields and len(camps) == 2 and usual.label and odd.label:
        did = "gathered" if odd.call.op == Op.ALL_GATHER else "reduced the gradients of"
        return sentence(
            f"{name_ranks(odd.ranks)} {did} {odd.label} at {where}, "
            f"where {name_ranks(usual.ranks)} {did} {usual.label}."
        )
    minority = blame.culprits or odd.ranks
    return sentence(
        f"{name_ranks(minority)} used {what} from {name_ranks(usual.ranks)} at {where}."
    )


def _row(job: Job, group: GroupState, camp: Camp) -> tuple[str, ...]:
    process, call = camp.member.process, camp.call
    ranks = name_ranks(camp.ranks)
    if len(camp.ranks) == 1 and process.header.host and job.spans_hosts:
        ranks += f" ({process.header.host})"
    return ranks, str(call.op), describe_data(call), describe_options(group, call), camp.label


def _agreement(camps: list[Camp], seq: int, step: int | None) -> Iterator[str]:
    in_step = f" This is step {step}." if step else ""
    if seq == 1:
        yield f"This is the group's first collective.{in_step}"
    elif all(_compared_up_to(camp.member, seq) for camp in camps):
        yield f"The ranks agreed up to #{seq - 1}.{in_step}"
    else:
        yield f"Not every earlier call is on record, so they may have diverged sooner.{in_step}"


def _compared_up_to(member: Member, seq: int) -> bool:
    digested = member.digest_strides[-1][1] if member.digest_strides else 0
    return seq <= digested or any(
        first <= digested + 1 and seq <= last for first, last in member.spans
    )


def _origins(camps: list[Camp]) -> Iterator[str]:
    previous = ""
    for camp in reversed(camps):
        if origin := describe_origin(camp.member.process, camp.call):
            how = "came from" if camp.call.site else "is in"
            place = "the same place." if origin == previous else origin
            yield f"Rank {camp.member.rank} {how} {place}"
            previous = origin


def _limits(group: GroupState, camps: list[Camp], blame: Blame) -> Iterator[str]:
    voters = {rank for camp in camps for rank in camp.ranks}
    if silent := [rank for rank in group.ranks if rank not in voters]:
        yield sentence(f"{verb(silent, 'has', 'have')} no call on record at this position.")
    if not blame.culprits:
        tie = len(camps[0].ranks) == len(camps[1].ranks)
        why = "Neither side is a majority" if tie else "Too few ranks are on record"
        yield f"{why}, so the evidence does not show which is wrong."
