"""Ranks that timed out in different operations, by a watchdog too old to print positions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pytracer.analysis.blame import blame_minority
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.statements import quotes, statements_of, trace_next_time
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    said = statements_of(job)
    timeouts = [s for s in said("work_timeout") if "index" in s.fields and "seq" not in s.fields]
    camps: dict[str, set[int]] = defaultdict(set)
    for timeout in timeouts:
        camps[str(timeout.fields["op"]).lower()].add(int(timeout.fields["index"]))
    # A number in two camps belongs to two groups.
    one_group = sum(map(len, camps.values())) == len(set().union(*camps.values()))
    if len(camps) < 2 or not one_group or not said.only_logs or camps.keys() & {"send", "recv"}:
        return
    blame = blame_minority([sorted(ranks) for ranks in camps.values()], 0, all_seen=False)
    yield Finding(
        Kind.MISMATCH,
        "possible",
        "The ranks timed out in different operations. This release of torch prints no positions, "
        "so one side may only be behind.",
        suspects=blame.culprits or blame.suspects,
        evidence=quotes(list({s.fields["op"]: s for s in timeouts}.values())),
        next_steps=(trace_next_time(job),),
        table=tuple((name_ranks(ranks), op) for op, ranks in camps.items()),
    )
