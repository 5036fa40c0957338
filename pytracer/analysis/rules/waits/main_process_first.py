"""Ranks that timed out at the barriers around work that the main process does first."""

from collections.abc import Iterator, Sequence

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _
from pytracer.trace.events import Frame

_GUARDS = ("main_process_first", "_goes_first", "zero_first")


@rule("waits.main_process_first")
def main_process_first(job: Job) -> Findings:
    if job.sees.process:
        return
    waits = [(rank, stack, _side(stack)) for rank, stack in _timed_out(job)]
    for side in ("__enter__", "__exit__"):
        if found := [(rank, stack) for rank, stack, own in waits if own == side]:
            yield _finding(job, side, found)
            return


def _timed_out(job: Job) -> Iterator[tuple[int | None, Sequence[Frame]]]:
    for raised in job.logs("exception"):
        if classify(raised.whole_text) is Failure.TIMEOUT:
            yield raised.rank, raised.stack
    for wait in (wait for blocked in job.wait_graph.stalled for wait in blocked.waits):
        yield wait.rank, job.ranks[wait.rank].process.stack(wait.call.site)


def _side(stack: Sequence[Frame]) -> str:
    """Work inside the block has no frame of the guard, which has yielded."""
    names = [frame.function for frame in stack]
    at = next((at for at, name in enumerate(names) if name.endswith(_GUARDS)), 0)
    return names[at - 1] if at else ""


def _finding(job: Job, side: str, found: list[tuple[int | None, Sequence[Frame]]]) -> Finding:
    waiters = {rank for rank, _stack in found if rank is not None}
    if side == "__enter__":
        summary = _(
            "{Who} timed out waiting for the main process, which runs this block first and had not "
            "finished it.",
            who=waiters or _("ranks"),
        )
        advice = _(
            "Do that work before the job starts, or raise the timeout: --ddp_timeout with Hugging "
            "Face's Trainer, and on Ascend HCCL_EXEC_TIMEOUT and HCCL_CONNECT_TIMEOUT too."
        )
    else:
        summary = _(
            "{Who} had finished the block that main processes run first, and timed out waiting "
            "for another rank, usually another node's main process.",
            who=waiters or _("a process"),
        )
        advice = _("Read the other nodes' logs: one is slower at that work, or has failed.")
    quoted = [*job.logs("bar")[-1:], *job.logs("exception", "work_timeout")]
    return Finding(
        Kind.MISSING_RANK,
        "likely",
        summary,
        suspects=job.silent_ranks if side == "__enter__" else (),
        evidence=[*say.quotes(quoted, 2), say.at(say.stack(found[0][1]))],
        next_steps=[advice, say.trace_next_time(job)],
    ).at(job.first_unfinished)
