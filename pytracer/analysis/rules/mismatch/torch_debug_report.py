"""A mismatch that torch itself reported, under TORCH_DISTRIBUTED_DEBUG=DETAIL."""

from collections import defaultdict

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job, LogMessage
from pytracer.analysis.rules.blame import Blame, blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, name_ranks
from pytracer.common.patterns import lazy_pattern

_FIELD = lazy_pattern(r"(SequenceNumber|OpType|TensorShape|TensorDtypes)=(\[[^\]]*\]|\d+|\w+)")
_SHOWN = ("OpType", "TensorShape", "TensorDtypes", "SequenceNumber")
_MOST_SIDES_SHOWN = 5


@rule("mismatch.torch_debug_report")
def torch_debug_report(job: Job) -> Findings:
    if not (reports := job.logs("fingerprints")):
        return
    sides: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, call in _calls(reports).items():
        sides[call].append(index)
    # The report numbers ranks within their group.
    are_global = all(report.rank in (None, report.details.index) for report in reports)
    blame, size = Blame(), job.trace.world_size
    if are_global and len(sides) > 1:
        blame = blame_minority(list(sides.values()), size, sum(map(len, sides.values())) == size)
    # Older releases print a peer's call without its shape, which sets it apart from its like.
    if len({bool(call[1]) for call in sides if call[0] != "BARRIER"}) > 1:
        blame = Blame(suspects=blame.named)
    advice = _(
        "Make every rank issue the same collectives in the same order, with the same shapes and "
        "dtypes. The tracebacks in the log show where each was."
    )
    table = [
        (who, call[0].lower(), *call[1:3], call[3] and f"#{call[3]}")
        for call, ranks in sorted(sides.items(), key=lambda side: -len(side[1]))
        for who in [name_ranks(ranks) if are_global else _("{ranks} of the group", ranks=ranks)]
    ]
    yield Finding(
        Kind.MISMATCH,
        "proven",
        _("torch found that the ranks were running different collectives."),
        *blame,
        seq=min((int(call[-1]) for call in sides if call[-1].isdecimal()), default=None),
        evidence=say.quotes(reports, 2),
        next_steps=[advice],
        table=table[:_MOST_SIDES_SHOWN],
        is_quoted=True,
    )


def _calls(reports: list[LogMessage]) -> dict[int, tuple[str, ...]]:
    """What a rank says of itself goes before what a peer says of it."""
    own = [(report.details.index, report.details.call) for report in reports]
    heard = [(report.details.other, report.details.other_call) for report in reports]
    calls: dict[int, tuple[str, ...]] = {}
    for index, text in own + heard:
        if index is not None and text:
            fields = dict(_FIELD.findall("".join(text.split())))
            calls.setdefault(index, tuple(fields.get(name, "") for name in _SHOWN))
    return calls
