"""A rank whose dump shows calls unfinished that its peers have long finished.

That is how a CUDA error looks in Flight Recorder: the rank's watchdog stops seeing calls end.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import GroupState, Job
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, sentences

_MOST_DESCRIBED = 4


class _Lag(NamedTuple):
    rank: int
    group: GroupState
    seq: int  # its first unfinished position
    furthest: int  # what a peer finished


@rule("waits.lagging_dump")
def lagging_dump(job: Job) -> Findings:
    if len(job.traced) == len(job.ranks):
        return
    behind = {lag.rank: lag for group in job.groups for lag in _left_behind(group)}
    # When many ranks lag, the dumps were taken while the job ran.
    if not behind or 2 * len(behind) > len(job.ranks) or not job.wait_graph.stalled:
        return
    ranks = sorted(behind)
    summary = sentences(
        _n(
            "{Ranks} has calls unfinished that peers finished.",
            "{Ranks} have calls unfinished that peers finished.",
            ranks,
        ),
        _(
            "A device error looks like this, and so does a dump that was taken earlier than the "
            "others."
        ),
    )
    line = N_(
        "Rank {rank} saw nothing end after #{seq} of {group}, where a peer finished #{peers}."
    )
    evidence = [
        _(line, rank=lag.rank, seq=lag.seq - 1, group=say.group(lag.group), peers=lag.furthest)
        for lag in map(behind.__getitem__, ranks[:_MOST_DESCRIBED])
    ]
    advice = _("Read the first error of {ranks}, and dmesg on that host.", ranks=ranks)
    finding = Finding(Kind.STUCK_COLLECTIVE, "likely", summary, suspects=ranks, evidence=evidence)
    yield replace(finding, next_steps=[advice, say.trace_next_time(job)]).at(behind[ranks[0]])


def _left_behind(group: GroupState) -> Iterator[_Lag]:
    """One call behind is a race. Further behind, the rank must have played its part unseen."""
    members = [m for m in group.members.values() if m.process.sees.calls_at_one_moment and m.spans]
    # A dump may hold only the unfinished calls. Then all before them have finished.
    finished = [max(member.finished, member.spans[0][0] - 1) for member in members]
    furthest = max(finished, default=0)
    for member, own in zip(members, finished, strict=True):
        if member.issued > own and furthest > own + 1 and group.group.backend != "gloo":
            yield _Lag(member.rank, group, own + 1, furthest)
