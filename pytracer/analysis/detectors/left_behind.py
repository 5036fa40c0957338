"""A rank whose dump shows calls unfinished that its peers have long finished.

That is how a CUDA error looks in Flight Recorder: the rank's watchdog stops seeing calls end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pytracer.analysis.describe import describe_group, sentence, verb
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import GroupState
from pytracer.analysis.statements import trace_next_time
from pytracer.ranges import name_ranks

_MOST_DESCRIBED = 4
_BEFORE_OTHER_STUCK_CALLS = -1


@dataclass(frozen=True, slots=True)
class _Lag:
    rank: int
    group: GroupState
    finished: int
    furthest: int  # what a peer finished


def detect(job: Job) -> Iterator[Finding]:
    behind = {lag.rank: lag for group in job.groups for lag in _left_behind(group)}
    # When many ranks lag, the dumps were taken while the job ran.
    if not behind or 2 * len(behind) > len(job.ranks) or not job.wait_graph.stalled:
        return
    ranks = tuple(sorted(behind))
    lags = [behind[rank] for rank in ranks[:_MOST_DESCRIBED]]
    yield Finding(
        Kind.STUCK_COLLECTIVE,
        "likely",
        sentence(
            f"{verb(ranks, 'has', 'have')} calls unfinished that peers finished. A device error "
            "looks like this, and so does a dump that was taken earlier than the others."
        ),
        suspects=ranks,
        group=lags[0].group.ref,
        seq=lags[0].finished + 1,
        evidence=tuple(
            f"Rank {lag.rank} saw nothing end after #{lag.finished} of "
            f"{describe_group(lag.group)}, where a peer finished #{lag.furthest}."
            for lag in lags
        ),
        next_steps=(
            f"Read the first error of {name_ranks(ranks)}, and dmesg on that host.",
            trace_next_time(job),
        ),
        began_ns=_BEFORE_OTHER_STUCK_CALLS,
    )


def _left_behind(group: GroupState) -> Iterator[_Lag]:
    """One call behind is a race. Further behind, the rank must have played its part unseen."""
    members = [m for m in group.members.values() if m.process.header.origin == "dump" and m.spans]
    # A dump may hold only the unfinished calls. Then all before them have finished.
    finished = [max(member.finished, member.spans[0][0] - 1) for member in members]
    furthest = max(finished, default=0)
    for member, own in zip(members, finished, strict=True):
        if member.issued > own and furthest > own + 1 and group.group.backend != "gloo":
            yield _Lag(member.rank, group, own, furthest)
