"""Waiting for a rank is no fault while it is in a pause that the program announced."""

from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, inconclusive
from pytracer.analysis.model import SECOND, Job, RankState
from pytracer.common.message import _, duration
from pytracer.trace.events import Pause


def allowing_for_pauses(job: Job, finding: Finding) -> Finding:
    if finding.kind not in (Kind.HOST_STALL, Kind.MISSING_RANK):
        return finding
    named = (job.ranks.get(rank) for rank in (*finding.culprits, *finding.suspects))
    paused = [(state, pause) for state in named if state and (pause := _pause_of(state))]
    if not paused:
        return finding
    state, pause = paused[0]
    lasted_ns, allowed_ns = state.until_ns - pause.time_ns, int(pause.seconds * SECOND)
    said = _(
        'Rank {rank} has been in the expected pause "{name}" for {time}, of {allowed} allowed.',
        rank=state.rank,
        name=pause.text,
        time=duration(lasted_ns),
        allowed=duration(allowed_ns),
    )
    if lasted_ns > allowed_ns or any(own.failure for own in job.ranks.values()):
        return replace(finding, evidence=[said, *finding.evidence])
    return inconclusive(said, _("Look again when that time is up."), evidence=[finding.summary])


def _pause_of(state: RankState) -> Pause | None:
    """Of nested ones, that which allows the most."""
    latest = {pause.id: pause for pause in state.process.all(Pause)}
    open_ = (pause for pause in latest.values() if pause.state == "began")
    return max(open_, key=lambda pause: pause.time_ns + pause.seconds * SECOND, default=None)
