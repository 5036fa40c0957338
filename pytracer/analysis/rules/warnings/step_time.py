"""Steps that take longer than a good run's, and the part of them that grew."""

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Findings, warning
from pytracer.analysis.model import Job
from pytracer.analysis.model.timing.step_time import StepTimes, Stretch, step_times
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, duration, sentences

_SLOWER = 1.25
_NOISE_NS = 2_000_000
_MOMENTS = {
    "batch": N_("getting a batch"),
    "data_end": N_("the end of the data"),
    "forward": N_("the start of forward"),
    "backward": N_("the start of backward"),
    "step": N_("the end of the optimizer's step"),
}


@rule("warnings.step_time")
def step_time(job: Job) -> Findings:
    if job.baseline is None:
        return
    import statistics  # few verdicts have a baseline

    before, now = step_times(job.baseline), step_times(job.trace)
    if not (ranks := sorted(before.keys() & now.keys())):
        return
    old, new = (statistics.median_low(run[r].usual_ns for r in ranks) for run in (before, now))
    if new < max(_SLOWER * old, old + _NOISE_NS):
        return
    summary = _(
        "A step takes {time}, against {before} in the baseline.",
        time=duration(new),
        before=duration(old),
    )
    grown = [
        (spent - before[rank].parts[part], rank, part)
        for rank in ranks
        for part, spent in now[rank].parts.items()
        if part in before[rank].parts and spent - before[rank].parts[part] > (new - old) / 4
    ]
    # Ranks wait for a slow one in backward and in collectives, so its own work is the better lead.
    own_work = [
        found for found in grown if found[2][0] in ("step", "batch", "forward", "zero_grad")
    ]
    if not grown:
        yield warning(summary)
        return
    rise, rank, part = max(own_work or grown)
    where = _(
        "On rank {rank}, {time} of the rise lie between {first} and {second}.",
        rank=rank,
        time=duration(int(rise)),
        first=_moment(now[rank], part, 0),
        second=_moment(now[rank], part, 1),
    )
    yield warning(sentences(summary, where))


def _moment(times: StepTimes, part: Stretch, end: int) -> str:
    name = _(_MOMENTS[part[end]]) if part[end] in _MOMENTS else part[end]
    site = say.site(times.process, times.sites[part][end])
    return _("{name} ({notes})", name=name, notes=site) if site else name
