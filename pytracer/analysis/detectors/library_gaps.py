"""Says what is not known of the calls of NCCL and HCCL."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.finding import Finding, warning
from pytracer.analysis.job import Job
from pytracer.analysis.state import RankState
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    traced = [state for state in job.ranks.values() if state.process.header.origin == "trace"]
    for library in ("nccl", "hccl"):
        if ranks := [state.rank for state in traced if _is_out_of_sight(state, library)]:
            yield warning(
                f"On {name_ranks(ranks)} no call of {library.upper()} was seen below torch's, as "
                "when it is linked statically. torch's calls were compared, but what each device "
                "has reached and the set-up of communicators are missing.",
                advice="pytracer doctor says how this torch is linked.",
            )
    if late := [state.rank for state in traced if _began_late(state)]:
        yield warning(
            f"A communicator of {name_ranks(late)} was made before tracing began, so its calls "
            "are recorded, but not compared between ranks or followed on the device.",
            advice="Start tracing before the first communicator is made.",
        )


def _is_out_of_sight(state: RankState, library: str) -> bool:
    groups = state.process.groups.values()
    used = any(library in group.backend for group in groups)
    queued = state.completion_unknown and not any(wait.blocked for wait in state.waits)
    queued |= state.process.last("pg_status") is not None
    return used and queued and all(group.layer == "torch" for group in groups)


def _began_late(state: RankState) -> bool:
    return any(g.layer != "torch" and not g.aligned for g in state.process.groups.values())
