"""Faults that a log states outright: a sick device, a refused launch, a failed set-up."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis.blame import Blame
from pytracer.analysis.deaths import first_deaths
from pytracer.analysis.failures import Failure, classify, is_aftermath, is_communication_error
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.stated_causes import CAUSES, Cause
from pytracer.analysis.statements import (
    RUNNING,
    Statement,
    Statements,
    quotes,
    statements_of,
    trace_next_time,
    with_position,
)
from pytracer.ranges import name_ranks

_FROM_BELOW = re.compile(
    r"(?i)cuda|cublas|cudnn|\b(npu|acl|ecc|nan)\b|device|signal|interrupt|ChildF"
)
_HEARTBEATS = {"s": "heartbeat_stuck", "e": "heartbeat_error"}
_MOST_PLAUSIBLE_PARAMETERS = 1_000_000


def detect(job: Job) -> Iterator[Finding]:
    said = statements_of(job)
    kinds = set()
    for what, cause in CAUSES.items():
        found = _stating(said, what)
        if (
            found
            and cause.kind not in kinds
            and _holds(said, what, cause, found)
            and not _is_history(job, found)
        ):
            kinds.add(cause.kind)
            yield with_position(job, _finding(job, _weighed(said, what, cause, found), found))


def _stating(said: Statements, what: str) -> list[Statement]:
    def meaning(heartbeat: Statement) -> str:
        return _HEARTBEATS.get(heartbeat.fields["state"][0].lower(), "heartbeat_lost")

    return said(what) or [s for s in said("heartbeat") if meaning(s) == what]


def _holds(said: Statements, what: str, cause: Cause, found: list[Statement]) -> bool:
    first, last = found[0], max(found, key=lambda statement: statement.last)
    if cause.kind is Kind.NEVER_LAUNCHED:
        if what in ("queued", "ssh_failed") and not said.only_logs:
            return False
        started = said.follows(last, "worker", "bar", "banner", "allocated", *RUNNING)
        # ssh also passes on the exit code of a job that ran.
        ran = what == "ssh_failed" and said.preceded(first, "worker", "exception", "exit")
        return not started and not ran and not said(*RUNNING)
    if cause.kind is Kind.RENDEZVOUS and cause.symptom and said.preceded(first, *RUNNING):
        return False  # what is left of a job that had already failed
    if what == "ddp_models":
        # After a failed all-gather DDP reads zero, or garbage, as the other rank's count.
        counts = (int(s.fields["theirs"]) for s in found)
        plausible = all(0 < count < _MOST_PLAUSIBLE_PARAMETERS for count in counts)
        return plausible and not said("work_timeout", "aborted")
    if what == "init_unfinished" and said.follows(last, "bar", *RUNNING):
        return False
    if what == "store_retry" and said.follows(last, "bar", "store_barrier_done", *RUNNING):
        return False
    if what == "port_in_use" and not said.job_failed and said.follows(last, "bar"):
        return False  # a second launcher on the host tries the port, then joins the first
    return not said.was_survived(last)


def _is_history(job: Job, found: list[Statement]) -> bool:
    """What stopped the job is nothing that it could cause.

    A log alone must also show training after it: its last exception may be only a symptom.
    """
    said = statements_of(job)
    endings = (ending for _, ending in first_deaths(job) if ending.how == "exception")
    if any(_is_programs_own(ending.text) for ending in endings):
        return True
    if not said.follows(max(found, key=lambda statement: statement.last), "training"):
        return False
    raised = [s.text for s in said("exception") if s.fields.get("unhandled")]
    stalled = (job.ranks[rank] for rank in job.wait_graph.roots)
    return any(map(_is_programs_own, raised)) or any(state.is_in_host_code for state in stalled)


def _is_programs_own(text: str) -> bool:
    return not (is_communication_error(text) or is_aftermath(text) or _FROM_BELOW.search(text))


def _weighed(said: Statements, what: str, cause: Cause, found: list[Statement]) -> Cause:
    whys = [classify(str(s.fields.get("why", ""))) for s in found]
    if what == "id_wait" and Failure.PEER_LOST in whys and Failure.TIMEOUT not in whys:
        summary = (
            "Ranks lost the store while they waited for a communicator's id, so the process that "
            "hosts it had ended."
        )
        return Cause(cause.kind, "possible", summary, "Read the first error on rank 0's node.")
    if cause.symptom and not said.only_logs:
        return replace(cause, confidence="possible", about="nobody")
    return cause


def _finding(job: Job, cause: Cause, found: list[Statement]) -> Finding:
    blame = _blame(cause, found)
    ranks = blame.culprits or blame.suspects
    fullest = max(found, key=lambda statement: len(statement.fields))
    fields = defaultdict(lambda: "?", fullest.fields)
    fields["ranks"] = name_ranks(ranks) if ranks else "a rank that the log does not identify"
    settled = cause.confidence == "proven" and (blame.culprits or cause.kind is not Kind.MISMATCH)
    return Finding(
        cause.kind,
        cause.confidence,
        cause.summary.format_map(fields),
        culprits=blame.culprits,
        suspects=blame.suspects,
        evidence=(*quotes(found, 3), *quotes(statements_of(job)(*cause.also), 2)),
        next_steps=(cause.advice,) if settled else (cause.advice, trace_next_time(job)),
    )


def _blame(cause: Cause, found: list[Statement]) -> Blame:
    if cause.about == "nobody":
        return Blame()
    if cause.about == "speaker":
        speakers = tuple(sorted({s.rank for s in found if s.rank is not None}))
        # An error on a link shows at both of its ends.
        unclear = len(speakers) > 1 and cause.confidence != "proven"
        return Blame(suspects=speakers) if unclear else Blame(culprits=speakers)
    named = tuple(sorted({rank for statement in found for rank in statement.named}))
    return Blame(culprits=named) if cause.about == "named" else Blame(suspects=named)
