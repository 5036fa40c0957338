"""Faults that a log states outright: a sick device, a refused launch, a failed set-up."""

import re
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job, LogMessage
from pytracer.analysis.model.error_kinds import (
    Failure,
    classify,
    is_aftermath,
    is_communication_error,
)
from pytracer.analysis.model.log_meanings import MEANINGS, NCCL_DEBUG, Meaning
from pytracer.analysis.model.log_messages import RUNNING, LogMessages
from pytracer.analysis.rules.blame import Blame, accuse
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _
from pytracer.common.patterns import lazy_pattern

_FROM_BELOW = lazy_pattern(
    r"(?i)cuda|cublas|cudnn|\b(npu|acl|ecc|nan)\b|device|signal|interrupt|ChildF"
)
_HEARTBEATS = {"s": "heartbeat_stuck", "e": "heartbeat_error"}
_MOST_PLAUSIBLE_PARAMETERS = 1_000_000
_STORE_GONE = Meaning(
    Kind.COMM_INIT,
    "possible",
    N_(
        "Ranks lost the store while they waited for a communicator's id, so the process that "
        "hosts it had ended."
    ),
    N_("Read the first error on rank 0's node."),
    source=MEANINGS["id_wait"].source,
)


@rule("failures.logged_fault")
def logged_fault(job: Job) -> Findings:
    told = set()
    for what, meaning in MEANINGS.items() if job.logs else ():
        found = _stating(job.logs, what)
        if found and _holds(job, what, meaning, found):
            finding = _finding(job, _weighed(job, what, meaning, found), found)
            if (finding.kind, finding.is_unlinked) not in told:
                told.add((finding.kind, finding.is_unlinked))
                yield finding


def _stating(logs: LogMessages, what: str) -> list[LogMessage]:
    def meaning(heartbeat: LogMessage) -> str:
        return _HEARTBEATS.get(heartbeat.details.state[0].lower(), "heartbeat_lost")

    if what == "link_mutual":
        return _mutual_timeouts(logs)
    if what == "tls_differs" and len({m.details.state for m in logs("tls_state")}) > 1:
        return logs(what, "tls_state")
    return logs(what) or [message for message in logs("heartbeat") if meaning(message) == what]


def _mutual_timeouts(logs: LogMessages) -> list[LogMessage]:
    """A rank that comes late times out on its peer too, but later."""
    minutes = {m.details.at[:5] for m in logs("link_timeout") if m.details.at}
    ends = {(m.parts.get("own"), m.parts["peer"]): m for m in logs("link_peer")}
    mutual = [message for (own, peer), message in ends.items() if (peer, own) in ends]
    return mutual if len(minutes) == 1 else []


def _holds(job: Job, what: str, meaning: Meaning, found: list[LogMessage]) -> bool:
    logs, first, last = job.logs, found[0], max(found, key=lambda message: message.last)
    if meaning.kind is Kind.NEVER_LAUNCHED:
        if what in ("queued", "ssh_failed") and job.sees.process:
            return False
        started = logs.follows(last, "worker", "bar", "banner", "allocated", *RUNNING)
        # ssh also passes on the exit code of a job that ran.
        ran = what == "ssh_failed" and logs.preceded(first, "worker", "exception", "exit")
        return not started and not ran and not logs(*RUNNING)
    if meaning.kind is Kind.RENDEZVOUS and meaning.symptom and logs.preceded(first, *RUNNING):
        return False  # what is left of a job that had already failed
    if what == "ddp_models":
        # After a failed all-gather DDP reads zero, or garbage, as the other rank's count.
        plausible = all(0 < m.details.theirs < _MOST_PLAUSIBLE_PARAMETERS for m in found)
        return plausible and not logs("work_timeout", "aborted")
    if what == "init_unfinished" and logs.follows(last, "bar", *RUNNING):
        return False
    if what == "store_retry" and logs.follows(last, "bar", "store_barrier_done", *RUNNING):
        return False
    if what == "port_in_use" and not logs.job_failed and logs.follows(last, "bar"):
        return False  # a second launcher on the host tries the port, then joins the first
    return not logs.was_survived(last)


def _is_unlinked(job: Job, found: list[LogMessage]) -> bool:
    """What stopped the job is nothing that it could cause.

    A log alone must also show training after it: its last exception may be only a symptom.
    """
    death = job.first_death
    if (
        death
        and death.process.sees.process
        and death.ending.text
        and _is_programs_own(death.ending.text)
    ):
        return True
    if not job.logs.follows(max(found, key=lambda message: message.last), "training"):
        return False
    raised = [message.text for message in job.logs("exception") if message.raised.unhandled]
    stalled = (job.ranks[rank] for rank in job.wait_graph.roots)
    return any(map(_is_programs_own, raised)) or any(state.is_in_host_code for state in stalled)


def _is_programs_own(text: str) -> bool:
    return not (is_communication_error(text) or is_aftermath(text) or _FROM_BELOW.search(text))


def _weighed(job: Job, what: str, meaning: Meaning, found: list[LogMessage]) -> Meaning:
    whys = [classify(message.details.why) for message in found]
    if what == "id_wait" and Failure.PEER_LOST in whys and Failure.TIMEOUT not in whys:
        return _STORE_GONE
    if meaning.symptom and job.sees.process:
        return replace(meaning, confidence="possible", about="nobody")
    return meaning


def _finding(job: Job, meaning: Meaning, found: list[LogMessage]) -> Finding:
    blame = _blame(meaning, found)
    fields: dict[str, object] = dict.fromkeys(re.findall(r"{(\w+)}", meaning.summary), "?")
    fields |= max(found, key=lambda message: len(message.parts)).parts
    fields["ranks"] = blame.named or _("a rank that the log does not identify")
    advice = meaning.advice
    if advice == NCCL_DEBUG and job.logs("last_error"):
        advice = N_("Act on NCCL's own reason, which follows its 'Last error:'.")
    settled = meaning.confidence == "proven" and (
        blame.culprits or meaning.kind is not Kind.MISMATCH
    )
    return Finding(
        meaning.kind,
        meaning.confidence,
        _(meaning.summary, **fields),
        *blame,
        evidence=[*say.quotes(found, 3), *say.quotes(job.logs(*meaning.also), 2)],
        next_steps=[_(advice), "" if settled else say.trace_next_time(job)],
        hosts=_hosts(meaning, found),
        is_quoted=True,
        is_unlinked=_is_unlinked(job, found),
    ).at(job.first_unfinished)


def _hosts(meaning: Meaning, found: list[LogMessage]) -> list[str]:
    """Of a device fault, unless those that report it may only be its victims."""
    if meaning.kind is not Kind.DEVICE_FAULT or meaning.confidence == "possible":
        return []
    hosts = {m.details.host if meaning.about == "named" else m.host for m in found} - {""}
    return sorted(hosts) if len(hosts) == 1 or meaning.confidence == "proven" else []


def _blame(meaning: Meaning, found: list[LogMessage]) -> Blame:
    if meaning.about == "speaker":
        speakers = {message.rank for message in found if message.rank is not None}
        # An error on a link shows at both of its ends.
        is_alone = len(speakers) == 1 and meaning.confidence == "likely"
        return accuse(speakers, is_alone or meaning.confidence == "proven")
    named = {rank for message in found for rank in message.named}
    return Blame() if meaning.about == "nobody" else accuse(named, meaning.about == "named")
