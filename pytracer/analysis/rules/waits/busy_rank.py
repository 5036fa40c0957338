"""Ranks timed out while a progress bar shows some process still at work."""

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import SECOND, Job, LogMessage
from pytracer.analysis.model.log_progress import is_solitary
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, duration, sentences


@rule("waits.busy_rank")
def busy_rank(job: Job) -> Findings:
    waits = [m for m in job.logs("work_timeout", "timeout") if m.details.timeout is not None]
    if not waits or job.sees.process or any(b.fully_seen for b in job.wait_graph.stalled):
        return
    limit = min(wait.details.timeout or 0 for wait in waits) / 1000
    at_barrier = all(wait.details.numel_in == 1 for wait in waits)
    busy = [bar for bar in _unfinished(job.logs("bar")) if _spans_the_wait(bar, limit, at_barrier)]
    if not busy:
        return
    bar = max(busy, key=_seconds)
    waiters = [wait.rank for wait in waits if wait.rank is not None]
    suspects = job.silent_ranks if bar.rank is None or bar.rank in waiters else [bar.rank]
    title = bar.details.title.strip()
    summary = _(
        "{Who} timed out while a process was still at work{title}, {time} into it.",
        who=waiters or _("ranks"),
        title=title and f" ({title})",
        time=duration(_seconds(bar) * SECOND),
    )
    guess = _("That is probably {ranks}, which is silent.", ranks=suspects) if suspects else ""
    advice = _(
        "Do that work before the job starts, or raise the group's timeout (timeout= of "
        "init_process_group; --ddp_timeout with Hugging Face's Trainer)."
    )
    yield Finding(
        Kind.MISSING_RANK,
        "possible",
        sentences(summary, guess),
        suspects=suspects,
        evidence=say.quotes([bar, *waits], 3),
        next_steps=[advice, say.trace_next_time(job)],
        is_quoted=True,
    ).at(job.first_unfinished)


def _unfinished(bars: list[LogMessage]) -> list[LogMessage]:
    done = {bar.details.total: bar.last for bar in bars if bar.details.done == bar.details.total}
    return [bar for bar in bars if done.get(bar.details.total, -1) < bar.event.order]


def _spans_the_wait(bar: LogMessage, limit: float, at_barrier: bool) -> bool:
    if is_solitary(bar):
        return _seconds(bar) >= limit / 4
    return at_barrier and 0.9 * limit <= _seconds(bar) <= 1.1 * limit


def _seconds(bar: LogMessage) -> int:
    parts = reversed(bar.details.elapsed.split(":"))
    return sum(int(part or 0) * 60**place for place, part in enumerate(parts))
