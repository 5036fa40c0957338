"""The rank that died first, where only a log shows it."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from pytracer.analysis.deaths import advice_after, first_deaths
from pytracer.analysis.describe import describe_ending, describe_stack, sentence, who
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.logged_deaths import Death, first_logged_death, signal_of
from pytracer.analysis.statements import (
    Statement,
    quotes,
    statements_of,
    trace_next_time,
    with_position,
)
from pytracer.ranges import name_ranks
from pytracer.trace.process import Ending

_WITHOUT_A_RANK = {
    "host_memory": (
        "was killed because its host ran out of memory",
        "Use less host memory (fewer data workers, sharded checkpoints, less offloading), or "
        "ask for more.",
    ),
    "node_failure": ("was lost with its node", "Ask the scheduler which node failed, and why."),
    "worker_died": ("died, and Ray does not say why", "Read that worker's log, and dmesg."),
}


def detect(job: Job) -> Iterator[Finding]:
    said = statements_of(job)
    death = first_logged_death(said) if said.from_logs else None
    if death is None or first_deaths(job) or _traces_know_better(job, death):
        return
    first, sure = death.statements[0], death.confidence != "possible"
    how, advice = _WITHOUT_A_RANK.get(first.what) or _fate(first)
    stack = describe_stack(first.stack)
    finding = Finding(
        Kind.RANK_DIED,
        death.confidence,
        _summary(death, how.rstrip(".")),
        culprits=death.ranks if sure else (),
        suspects=() if sure else death.ranks,
        evidence=(
            *quotes(death.statements, 3),
            *([f"  at {stack}"] if stack else []),
            *_notes(death),
        ),
        next_steps=(advice,) if sure and death.ranks else (advice, trace_next_time(job)),
    )
    yield with_position(job, finding)


def _traces_know_better(job: Job, death: Death) -> bool:
    """A traced rank's end is on record, and it was not the first death."""
    endings = {
        rank: process.ending
        for rank, process in job.trace.ranks.items()
        if process.header.origin == "trace"
    }
    if not endings:
        return False
    if death.confidence == "possible":
        return True
    ranks = death.ranks or (*job.unseen_ranks, *job.ranks)
    return all((ending := endings.get(rank)) and ending.how != "vanished" for rank in ranks)


def _fate(statement: Statement) -> tuple[str, str]:
    if statement.what == "exception":
        ending = Ending("exception", 0, text=statement.text)
    elif number := signal_of(statement):
        ending = Ending("signal", 0, number, number)
    else:
        ending = Ending("exit", 0, int(statement.fields.get("code", 1)))
    advice = advice_after(ending, statement.rank, statement.process.header.host)
    if ending.signal == signal.SIGBUS:
        advice = "That is often a full /dev/shm: enlarge it, or use fewer data workers."
    return describe_ending(ending), advice


def _summary(death: Death, how: str) -> str:
    first, ranks = death.statements[0], death.ranks
    if not ranks:
        return f"A process {how}. The log does not show which rank it was."
    subject = who(first.process) if ranks == (first.rank,) else name_ranks(ranks)
    if death.confidence == "possible":
        return sentence(f"{subject} {how}. The log does not show why, nor that it was the first.")
    return sentence(f"{subject} died first: {'it' if len(ranks) == 1 else 'each'} {how}.")


def _notes(death: Death) -> Iterator[str]:
    if death.ranks:
        return
    for statement in death.statements[:3]:
        if "--local_rank" in statement.quote:
            yield "DeepSpeed prints the command of the last rank that it started, whichever died."
            return
        if (local := statement.fields.get("local")) is not None:
            yield f"It was local rank {local} of the node that printed this."
            return
