"""Ranks that timed out in different operations, by a watchdog too old to print positions."""

from collections import defaultdict

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.rules.blame import blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, name_ranks


@rule("mismatch.timed_out_ops")
def timed_out_ops(job: Job) -> Findings:
    sides: dict[str, set[int]] = defaultdict(set)
    examples = {}
    for timeout in job.logs("work_timeout"):
        if timeout.details.index is not None and timeout.details.seq is None:
            sides[timeout.details.op.lower()].add(timeout.details.index)
            examples[timeout.details.op] = timeout
    # A number on two sides belongs to two groups.
    one_group = sum(map(len, sides.values())) == len(set().union(*sides.values()))
    if len(sides) < 2 or not one_group or job.sees.process or sides.keys() & {"send", "recv"}:
        return
    summary = _(
        "The ranks timed out in different operations. This release of torch prints no positions, "
        "so one side may only be behind."
    )
    yield Finding(
        Kind.MISMATCH,
        "possible",
        summary,
        suspects=blame_minority(list(map(sorted, sides.values())), 0, all_seen=False).named,
        evidence=say.quotes(list(examples.values())),
        next_steps=[say.trace_next_time(job)],
        table=[(name_ranks(ranks), op) for op, ranks in sides.items()],
    )
