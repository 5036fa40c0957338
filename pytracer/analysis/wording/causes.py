"""Adds to a finding where the ranks' paths parted, in which step, and what to change."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytracer.analysis.finding import Cause, Finding
from pytracer.analysis.model.paths.conditions import Depends
from pytracer.analysis.model.paths.divergence import Divergence, OtherCode
from pytracer.analysis.model.paths.forks import Fork
from pytracer.analysis.wording import stacks
from pytracer.analysis.wording.frameworks import SYNCED_METRIC, Feature, feature_of
from pytracer.common.frames import package_of
from pytracer.common.message import N_, _, _n, sentences
from pytracer.trace.events import Frame
from pytracer.trace.vocabulary import Landmark, Op

_MOST_CANDIDATES = 4
_WIDEST_LINE = 72
_JUMPS = (ast.Continue, ast.Break, ast.Return)
_FIND_THE_SKIP = N_(
    "Look for a continue, a return or an except in the loop that a rank can take alone. Decide "
    "together: all-reduce the flag, and skip on every rank or on none."
)
_DEPENDS = {
    Depends.LOCAL_VALUE: (
        N_("The condition depends on a value that is local to each rank."),
        N_("Decide together. All-reduce the flag, and go this way on every rank or on none."),
    ),
    Depends.EXCEPTION: (
        N_("An exception was raised and handled on one rank alone."),
        N_(
            "Decide together. All-reduce a flag that says whether any rank failed, before the next "
            "collective, and skip on every rank or on none. Or let the exception end the job."
        ),
    ),
    Depends.FILE: (
        N_("The condition depends on a file, which ranks can see at different times."),
        N_("Let rank 0 look at the file, and broadcast what it finds."),
    ),
    Depends.RANDOM: (
        N_("The condition depends on a random number, which differs unless the seeds are equal."),
        N_("Draw it from a generator that has the same seed on every rank, or broadcast it."),
    ),
    Depends.CLOCK: (
        N_("The condition depends on the clock, which no two ranks read at the same moment."),
        N_("Go by the step number, or let rank 0 read the clock and broadcast its decision."),
    ),
    Depends.RANK: (
        N_("The condition depends on the rank."),
        N_(
            "Every rank must make that call. Keep only the printing or writing under this "
            "condition."
        ),
    ),
}


def with_cause(finding: Finding, found: Divergence | None, symptom: str = "") -> Finding:
    """`symptom` replaces the finding's summary, which says where the fault shows."""
    if found is None:
        return finding
    fork, step, rank = found.fork, found.step, found.routes.odd.rank
    if found.other_code:
        return _with_other_code(finding, found, found.other_code)
    listing = [
        _row(own, own.branch.statement.lineno, _("may be the cause"))
        for own in found.candidates[:_MOST_CANDIDATES]
    ]
    if not found.explains:
        slip = _slip(found) if found.parting.is_slip else ""
        return replace(finding, listing=listing, evidence=[*finding.evidence, slip])
    advice: list[str] = [_(_FIND_THE_SKIP)]
    lead, cause, notes = _slip(found), None, []
    if fork:
        line = fork.branch.statement.lineno
        cause = Cause(fork.branch.code.file, line, fork.branch.code.line(line).strip(), step)
        listing, notes, advice = _listing(found, fork), [_depends(fork)], [_advice(found, fork)]
        if not found.parting.is_slip:
            fields = {
                "rank": rank,
                "other": found.routes.usual.rank,
                "place": _place(fork, line),
                "step": step,
            }
            in_step = N_("Rank {rank} parted from rank {other} at {place}, in step {step}.")
            lead = _(
                in_step if step else N_("Rank {rank} parted from rank {other} at {place}."),
                **fields,
            )
    return replace(
        finding,
        summary=sentences(lead, symptom or finding.summary),
        cause=cause,
        step=step,
        listing=listing,
        evidence=[*notes, *finding.evidence],
        next_steps=[*advice, suspect_from(step)],
    )


def suspect_from(step: int | None) -> str:
    return (
        _("Treat results from step {step} on as suspect (the first step is 1).", step=step)
        if step
        else ""
    )


def _slip(found: Divergence) -> str:
    ahead = found.routes.batches_ahead()
    if ahead > 0:
        how = _n("one batch ahead of", "{count:,} batches ahead of", ahead)
    else:
        how = (
            _n("one batch behind", "{count:,} batches behind", -ahead)
            if ahead
            else _("out of step with")
        )
    fields = {"rank": found.routes.odd.rank, "how": how, "other": found.routes.usual.rank}
    if found.step:
        return _(
            "Rank {rank} has been {how} rank {other} since step {step}.", step=found.step, **fields
        )
    return _("Rank {rank} is {how} rank {other}.", **fields)


def _with_other_code(finding: Finding, found: Divergence, code: OtherCode) -> Finding:
    ranks, name = [route.rank for route in found.routes.both], os.path.basename(code.file)
    lead = _(
        "Rank {rank} runs another {file} than rank {other}.",
        rank=ranks[0],
        file=name,
        other=ranks[1],
    )
    note = _(
        "rank {rank} has this line, and rank {other} has not",
        rank=ranks[code.side],
        other=ranks[1 - code.side],
    )
    return replace(
        finding,
        summary=sentences(lead, finding.summary),
        cause=Cause(code.file, code.line, code.text.strip(), found.step),
        step=found.step,
        listing=[(f"{name}:{code.line}", code.text.strip()[:_WIDEST_LINE], note)],
        next_steps=[_("Put the same {file} on every node, and start the job again.", file=name)],
    )


def _listing(found: Divergence, fork: Fork) -> list[tuple[str, ...]]:
    statement, side = fork.branch.statement, fork.entered
    if side < 0:
        return [_row(fork, statement.lineno, _("the ranks went different ways here"))]
    rank, other = found.routes.both[side].rank, found.routes.both[1 - side].rank
    fields = {
        "rank": rank,
        "other": other,
        "own": _exchange(found, side),
        "theirs": _exchange(found, 1 - side),
    }
    if fork.is_loop:
        dry = N_("rank {other} ran out of data, and rank {rank} did not")
        note = dry if fork.ran_dry else N_("rank {rank} went round again, and rank {other} did not")
        return [_row(fork, statement.lineno, _(note, **fields))]
    own, theirs = _line_in(found, fork, side, "body"), _line_in(found, fork, 1 - side, "orelse")
    if not isinstance(statement, ast.If | ast.ExceptHandler):
        return [
            _row(
                fork,
                statement.lineno,
                _("rank {rank} called {own} here, and rank {other} did not", **fields),
            )
        ]
    if own and theirs:
        rows = [
            (own, N_("rank {rank} went this way, to {own}")),
            (theirs, N_("rank {other} went this way, to {theirs}")),
        ]
    elif own:
        extra = N_("rank {rank} went this way and made an extra {own}")
        rows = [
            (own, N_("rank {rank} went this way; rank {other} skipped {own}") if side else extra)
        ]
    else:
        jump = next(
            (part for part in statement.body if isinstance(part, _JUMPS)), statement.body[-1]
        )
        rows = [(jump.lineno, N_("rank {rank} went this way and skipped {theirs}"))]
    return [
        _row(fork, statement.lineno, ""),
        *(_row(fork, line, _(note, **fields)) for line, note in rows),
    ]


def _line_in(found: Divergence, fork: Fork, side: int, arm: str) -> int:
    """The line of that arm which led the side to its next stop, or 0."""
    path = found.next_stop(side).path
    return path[len(fork.branch.path) - 1].line if fork.encloses(path, arm) else 0


def _exchange(found: Divergence, side: int) -> str:
    stop = found.routes.stop(side, found.next_exchange(side))
    if stop.landmark is Landmark.SYNCED_METRIC:
        return "log(sync_dist=True)"
    return "destroy_process_group" if stop.op == Op.COMM_DESTROY else str(stop.landmark or stop.op)


def _place(fork: Fork, line: int) -> str:
    return f"{fork.branch.path[-1].file}:{line}"


def _row(fork: Fork, line: int, note: str) -> tuple[str, ...]:
    head, text = fork.branch.code.line(fork.branch.statement.lineno), fork.branch.code.line(line)
    text = text.removeprefix(head.removesuffix(head.lstrip())).expandtabs(4)
    return (
        _place(fork, line),
        text if len(text) <= _WIDEST_LINE else f"{text[: _WIDEST_LINE - 4]} ...",
        note,
    )


def _depends(fork: Fork) -> str:
    return "" if fork.ran_dry else _(_DEPENDS[fork.depends][0])


def _advice(found: Divergence, fork: Fork) -> str:
    if fork.ran_dry:
        return _(
            "Give every rank the same number of batches: DistributedSampler, or the same limit on "
            "an IterableDataset. With DDP, `with model.join():` lets them differ."
        )
    if fork.is_loop and fork.depends <= Depends.LOCAL_VALUE:
        inside = found.routes.stop(fork.entered, found.next_exchange(fork.entered))
        steps_inside = any(s.op == Op.STEP and fork.encloses(s.path) for s in found.routes.stops)
        if inside.landmark is Landmark.BACKWARD and not steps_inside:
            return _(
                "Each backward synchronises. Accumulate under model.no_sync(), and synchronise "
                "only the last micro-batch of a step."
            )
        return _(
            "Run this loop equally often on every rank: all-reduce the count, or the flag that "
            "ends it."
        )
    body = getattr(fork.branch.statement, "body", None)
    if (
        fork.depends is Depends.RANK
        and isinstance(body, list)
        and isinstance(body[-1], ast.Continue | ast.Break)
    ):
        return _(_DEPENDS[Depends.LOCAL_VALUE][1])
    feature = _feature(found, fork)
    by_framework = feature and (fork.depends in (Depends.RANK, Depends.LOCAL_VALUE))
    return _(feature.cure if feature and by_framework else _DEPENDS[fork.depends][1])


def _feature(found: Divergence, fork: Fork) -> Feature | None:
    """Of the call that only one side made. A jump leaves out much else besides."""
    side = max(fork.entered, 0)
    if fork.entered >= 0 and not _line_in(found, fork, side, "body"):
        if fork.depends is not Depends.RANK:
            return None
        side = 1 - side
    index = found.next_exchange(side)
    if found.routes.stop(side, index).landmark is Landmark.SYNCED_METRIC:
        return SYNCED_METRIC
    return feature_of(found.routes.both[side].stack(index))


def inside_frameworks(calls: Mapping[int, Sequence[Frame]]) -> Iterator[str]:
    """By rank, two stacks: what each call is for, and where they part if that is in a library."""
    terms = {rank: own.term for rank, stack in calls.items() if (own := feature_of(stack))}
    for rank, term in terms.items() if len(set(terms.values())) == len(terms) else ():
        yield _("The call of rank {rank} is for {term}.", rank=rank, term=_(term))
    one, other = (
        [Frame(os.path.basename(f.file), f.line, f.function) for f in own] for own in calls.values()
    )
    depth = next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    if depth is not None and all(package_of(stack[depth]) for stack in calls.values()):
        for rank, stack in calls.items():
            places = "  >  ".join(map(stacks.place, stack[depth : depth + 3]))
            yield _(
                "Where the stacks part, in {package}, rank {rank} has {place}",
                package=package_of(stack[depth]),
                rank=rank,
                place=places,
            )
