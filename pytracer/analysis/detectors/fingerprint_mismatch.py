"""A mismatch that torch itself reported, under TORCH_DISTRIBUTED_DEBUG=DETAIL."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from pytracer.analysis.blame import Blame, blame_minority
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.statements import AFTER_TRACED_FINDINGS, Statement, quotes, statements_of
from pytracer.ranges import name_ranks

_FIELD = re.compile(r"(SequenceNumber|OpType|TensorShape|TensorDtypes)=(\[[^\]]*\]|\d+|\w+)")
_SHOWN = ("OpType", "TensorShape", "TensorDtypes", "SequenceNumber")
_MOST_CAMPS_SHOWN = 5


def detect(job: Job) -> Iterator[Finding]:
    reports = statements_of(job)("fingerprints")
    if not reports:
        return
    camps: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, call in _calls(reports).items():
        camps[call].append(index)
    ordered = sorted(camps.items(), key=lambda camp: -len(camp[1]))
    # The report numbers ranks within their group.
    are_global = all(s.rank in (None, int(s.fields["index"])) for s in reports)
    blame, size = Blame(), job.trace.world_size
    if are_global and len(camps) > 1:
        blame = blame_minority(list(camps.values()), size, sum(map(len, camps.values())) == size)
    # Older releases print a peer's call without its shape, which sets it apart from its like.
    if len({bool(call[1]) for call in camps if call[0] != "BARRIER"}) > 1:
        blame = Blame(suspects=blame.culprits or blame.suspects)
    within = "" if are_global else " of the group"
    seqs = [int(call[-1]) for call in camps if call[-1].isdecimal()]
    yield Finding(
        Kind.MISMATCH,
        "proven",
        "torch found that the ranks were running different collectives.",
        culprits=blame.culprits,
        suspects=blame.suspects,
        seq=min(seqs, default=None),
        evidence=quotes(reports, 2),
        next_steps=(
            "Make every rank issue the same collectives in the same order, with the same shapes "
            "and dtypes. The tracebacks in the log show where each was.",
        ),
        table=tuple(
            (name_ranks(ranks) + within, call[0].lower(), *call[1:3], call[3] and f"#{call[3]}")
            for call, ranks in ordered[:_MOST_CAMPS_SHOWN]
        ),
        began_ns=AFTER_TRACED_FINDINGS,
    )


def _calls(reports: list[Statement]) -> dict[int, tuple[str, ...]]:
    """What a rank says of itself goes before what a peer says of it."""
    calls: dict[int, tuple[str, ...]] = {}
    for who, what in (("index", "call"), ("other", "other_call")):
        for report in (r for r in reports if what in r.fields):
            fields = dict(_FIELD.findall("".join(report.fields[what].split())))
            calls.setdefault(int(report.fields[who]), tuple(fields.get(n, "") for n in _SHOWN))
    return calls
