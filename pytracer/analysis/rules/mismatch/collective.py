"""Ranks that issued different collectives at one position."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from msgspec import Struct

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import GroupState, Job, Member
from pytracer.analysis.model.calls.compare import CLASHES_KEPT
from pytracer.analysis.model.calls.hidden_clash import first_real_clash
from pytracer.analysis.model.paths.divergence import find_divergence
from pytracer.analysis.rules.blame import Blame, blame_minority
from pytracer.analysis.rules.mismatch.advice import advise, cure_for_experts
from pytracer.analysis.rules.mismatch.skipped_call import explain_shift
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, name_ranks, sentences
from pytracer.trace.calls import Call
from pytracer.trace.signatures import Field, differences
from pytracer.trace.vocabulary import Op

_MOST_SIDES_SHOWN = 5
_MOST_GROUPS = 32
_FIELDS = {
    Field.OP: N_("op"),
    Field.PARAMETER: N_("parameter"),
    Field.SIZE: N_("size"),
    Field.DTYPE: N_("dtype"),
    Field.REDUCE_OP: N_("reduce op"),
    Field.ROOT: N_("root"),
    Field.SPLIT: N_("split"),
}


class Side(Struct):
    """The ranks that issued the same thing, and one of them to speak for all."""

    ranks: list[int]
    member: Member
    call: Call

    @property
    def label(self) -> str:
        return self.member.process.label(self.call.label)


@rule("mismatch.collective")
def collective(job: Job) -> Findings:
    clashing = [g for g in job.groups if any(member.clashes for member in g.members.values())]
    clashing.sort(key=lambda group: min(member.issued_ns for member in group.members.values()))
    for group in clashing[:_MOST_GROUPS]:
        positions = sorted({seq for member in group.members.values() for seq in member.clashes})
        for seq in positions[:CLASHES_KEPT]:
            if len(sides := _sides_at(job, group, seq)) > 1:
                yield _finding(job, group, seq, sides)
                break
        else:
            hidden = first_real_clash(job, group) if len(positions) >= CLASHES_KEPT else None
            if hidden and len(sides := _sides_at(job, group, hidden, one_by_one=True)) > 1:
                yield _finding(job, group, hidden, sides)


def _sides_at(job: Job, group: GroupState, seq: int, one_by_one: bool = False) -> list[Side]:
    """Largest first."""
    alike: dict[int | None, list[Member]] = defaultdict(list)
    for member in group.members.values():
        if member.has_call_at(seq):
            alike[member.rank if one_by_one else member.clashes.get(seq)].append(member)
    sides: list[Side] = []
    ordered = sorted(alike.values(), key=len, reverse=True)
    found = [(members, call) for members in ordered if (call := job.collective_at(members[0], seq))]
    for members, call in sorted(found, key=lambda pair: not pair[1].label):
        ranks = [member.rank for member in members]
        # A log that omits a field gives another signature, but no disagreement.
        homes = [side for side in sides[:8] if not differences(side.call, call)]
        if not homes:
            sides.append(Side(ranks, members[0], call))
        elif call.label or not homes[0].call.label or len(homes) == 1:  # or it cannot say which
            homes[0].ranks += ranks
    return sorted(sides, key=lambda side: -len(side.ranks))


def _finding(job: Job, group: GroupState, seq: int, sides: list[Side]) -> Finding:
    blame = blame_minority([side.ranks for side in sides], group.size, group.all_seen)
    both = usual, odd = sides[:2]
    if job.trace.damaged and 2 * len(usual.ranks) <= group.size:  # the damage may hide the majority
        blame = Blame(suspects=blame.named)
    fields, shown = differences(usual.call, odd.call), sides[:_MOST_SIDES_SHOWN]
    step = min(filter(None, (job.step_of(s.member.process, s.call) for s in both)), default=None)
    found = find_divergence(job, [side.member.rank for side in (odd, usual)], [group], seq)
    is_explained = found and found.explains
    shift, earlier = explain_shift(job, odd.member, usual.member, seq)
    if found and found.explains:
        shift, earlier = "", "" if found.fork else earlier
    stacks = {side.member.rank: side.member.process.stack(side.call.site) for side in (odd, usual)}
    evidence = [
        "" if is_explained else _agreement(group, sides, seq, step),
        *_origins(shown[:3]),
        shift,
        earlier,
    ]
    evidence += say.inside_frameworks(stacks)
    evidence += _limits(group, sides, blame)
    table = [_row(job, group, side) for side in shown]
    if rest := [rank for side in sides[_MOST_SIDES_SHOWN:] for rank in side.ranks]:
        table.append((name_ranks(rest), _("other calls")))
    if barrier := any(map(_may_be_barrier, both)) and Field.SIZE in fields:
        evidence.append(_("An all_reduce of 1 element is how NCCL and HCCL log a barrier."))
    # Between different calls, no padding or casting would help.
    elsewhere = len({tuple((f.line, f.function) for f in stack) for stack in stacks.values()}) > 1
    causes = [Field.OP] if shift or barrier or is_explained or (elsewhere and found) else fields
    advice = [*advise(causes, usual.call, list(stacks.values()))]
    advice.append("" if earlier or (found and found.parting.is_slip) else say.suspect_from(step))
    summary = _summary(group, seq, fields, sides, blame)
    finding = Finding(Kind.MISMATCH, "proven", summary, *blame, group.ref, seq, evidence, advice)
    began_ns = min(side.call.issued_ns for side in shown)
    finding = replace(finding, table=table, step=step, began_ns=began_ns)
    finding = say.with_cause(finding, found, _symptom(group, seq, odd, usual))
    if cure := cure_for_experts(list(stacks.values()), [usual.label, odd.label]):
        return replace(finding, next_steps=[cure, say.suspect_from(finding.step)])
    return finding


def _symptom(group: GroupState, seq: int, odd: Side, usual: Side) -> str:
    if odd.label and usual.label:
        return ""
    own, theirs = (
        _("{op} at {place}", op=side.call.op, place=say.site(side.member.process, side.call.site))
        for side in (odd, usual)
    )
    said = N_("It shows at {call}: {ranks} issued {own}, and {others} {theirs}.")
    call = say.position(group, Call(seq=seq))
    return _(said, call=call, ranks=odd.ranks, own=own, others=usual.ranks, theirs=theirs)


def _may_be_barrier(side: Side) -> bool:
    is_quoted = not side.member.process.sees.process
    return is_quoted and (side.call.op, side.call.count_in) == (Op.ALL_REDUCE, 1)


def _summary(
    group: GroupState, seq: int, fields: list[Field], sides: list[Side], blame: Blame
) -> str:
    usual, odd = sides[:2]
    ranks: Sequence[int] = odd.ranks
    if fields == [Field.OP] and len(sides) == 2:
        template = N_("{Ranks} issued {own} at {call}, where {others} issued {theirs}.")
        own, theirs = str(odd.call.op), str(usual.call.op)
    elif Field.PARAMETER in fields and len(sides) == 2 and usual.label and odd.label:
        template = N_("{Ranks} gathered {own} at {call}, where {others} gathered {theirs}.")
        if odd.call.op != Op.ALL_GATHER:
            template = N_(
                "{Ranks} reduced the gradients of {own} at {call}, where {others} reduced the "
                "gradients of {theirs}."
            )
        own, theirs = odd.label, usual.label
    else:
        template = N_("{Ranks} used a different {own} from {others} at {call}.")
        own, theirs = _(" and ").join(_(_FIELDS[field]) for field in fields), ""
        ranks = blame.culprits or ranks
    call = say.position(group, Call(seq=seq))
    return _(template, ranks=ranks, own=own, call=call, others=usual.ranks, theirs=theirs)


def _row(job: Job, group: GroupState, side: Side) -> tuple[str, ...]:
    host, call, ranks = side.member.process.header.host, side.call, name_ranks(side.ranks)
    if len(side.ranks) == 1 and host and job.spans_hosts:
        ranks += f" ({host})"
    return ranks, str(call.op), say.data(call), say.options(group, call), side.label


def _agreement(group: GroupState, sides: list[Side], seq: int, step: int | None) -> str:
    if seq == 1:
        agreed = _("This is the group's first collective.")
    elif all(_compared_up_to(group, side.member, seq) for side in sides):
        agreed = _("The ranks agreed up to #{seq}.", seq=seq - 1)
    else:
        agreed = _("Not every earlier call is on record, so they may have diverged sooner.")
    return sentences(agreed, _("This is step {step}.", step=step) if step else "")


def _compared_up_to(group: GroupState, member: Member, seq: int) -> bool:
    digested = max([group.agreed_through, *(last for _stride, last in member.digest_strides[-1:])])
    return seq <= digested or any(a <= digested + 1 and seq <= b for a, b in member.spans)


def _origins(sides: list[Side]) -> Iterator[str]:
    previous = ""
    for side in reversed(sides):
        rank, origin = side.member.rank, say.origin(side.member.process, side.call)
        if origin and origin == previous:
            yield _("Rank {rank} came from the same place.", rank=rank)
        elif side.call.site:
            yield say.came_from(side.member.process, side.call)
        elif quote := side.member.process.quote(side.call.call):
            yield _("Rank {rank}'s call is logged in {quote}", rank=rank, quote=quote)
        previous = origin or previous


def _limits(group: GroupState, sides: list[Side], blame: Blame) -> Iterator[str]:
    if silent := set(group.ranks).difference(*(side.ranks for side in sides)):
        yield _n(
            "{Ranks} has no call on record at this position.",
            "{Ranks} have no call on record at this position.",
            silent,
        )
    if not blame.culprits and len(sides[0].ranks) == len(sides[1].ranks):
        yield _("Neither side is a majority, so the evidence does not show which is wrong.")
    elif not blame.culprits:
        yield _("Too few ranks are on record, so the evidence does not show which is wrong.")
