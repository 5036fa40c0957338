"""Says what the evidence lacks, so that no gap is silent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from pytracer.analysis.describe import plural, sentence, verb
from pytracer.analysis.finding import Finding, warning
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job
from pytracer.ranges import name_ranks

_MOST_LINES = 8


def detect(job: Job) -> Iterator[Finding]:
    trace = job.trace
    if trace.problems:
        summary = f"{plural(len(trace.problems), 'file')} could not be read in full."
        yield warning(summary, evidence=trace.problems)
    traced = [process for process in trace.processes if process.header.origin == "trace"]
    unseen = [rank for rank in job.unseen_ranks if rank not in hosts_of(job).ranks]
    if unseen and traced:
        summary = f"{verb(unseen, 'has', 'have')} no trace here, which proves nothing."
        yield warning(sentence(summary), advice="Copy every node's traces into one directory.")
    yield from _lost_records(job)
    yield from _trimmed(job)
    warnings: dict[str, list[int]] = defaultdict(list)
    for process in traced:
        for event in process.named("warning"):
            ranks = warnings[str(event.data.get("text", ""))]
            ranks += [] if process.rank is None else [process.rank]
    for text, ranks in list(warnings.items())[:_MOST_LINES]:
        yield warning(f"While tracing {name_ranks(ranks) if ranks else 'the job'}: {text}.")
    yield from _python_hook(job)
    if trace.others:
        listed = ", ".join(trace.others[-_MOST_LINES:])
        yield warning(
            f"This is run {trace.name}. Also here: {listed}.",
            advice="Choose another with --run ID.",
        )


def _lost_records(job: Job) -> Iterator[Finding]:
    lost: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    for rank, process in job.trace.ranks.items():
        for event in process.named("lost"):
            cause = str(event.data.get("cause", "the ring overran"))
            lost[cause][rank] += int(event.data.get("records", 0))
    for cause, counts in lost.items():
        total = plural(sum(counts.values()), "record")
        yield warning(
            sentence(f"{name_ranks(counts)} lost {total} because {cause}; those were not compared.")
        )


def _trimmed(job: Job) -> Iterator[Finding]:
    events = {r: e.data for r, process in job.trace.ranks.items() if (e := process.last("trimmed"))}
    if events:
        calls = plural(sum(data["calls"] for data in events.values()), "old call")
        cap = next(iter(events.values()))["max_mb"]
        yield warning(
            f"To stay under {cap:g} MB a rank, {name_ranks(events)} dropped {calls}. Old "
            "collectives were compared by digest; old messages and all_to_all splits were not.",
            advice="PYTRACER_MAX_MB raises the cap.",
        )


def _python_hook(job: Job) -> Iterator[Finding]:
    hooks = {rank: process.last("hook") for rank, process in job.trace.ranks.items()}
    slow = {
        rank: hook for rank, hook in hooks.items() if hook and hook.data.get("kind") == "python"
    }
    if slow:
        reason = next(iter(slow.values())).data.get("reason", "")
        yield warning(
            sentence(
                f"{name_ranks(slow)} used the Python hook, not the native one ({reason}). It is "
                "slower, and does not see the end of calls that C++ waits on, such as DDP's."
            ),
            advice="pytracer doctor builds the native hook.",
        )
