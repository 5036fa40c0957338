"""A log that stops, or is interrupted, before the job has assembled."""

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Confidence, Finding, Findings, Kind
from pytracer.analysis.model import Job, LogMessage
from pytracer.analysis.model.error_kinds import Failure, classify
from pytracer.analysis.model.log_meanings import ASK_SCHEDULER, SAME_RENDEZVOUS
from pytracer.analysis.model.log_messages import RUNNING, LogMessages
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _
from pytracer.common.patterns import lazy_pattern

_ASSEMBLING = lazy_pattern(
    r"next_rendezvous|_create_c10d_store|_\w+_rendezvous_handler|_store_based_"
)
_INTERRUPTED = lazy_pattern(r"[\w.]*(KeyboardInterrupt|SignalException)")
_LOOPBACK = lazy_pattern(r"127\.|localhost")
_ADVICE = {
    Kind.NEVER_LAUNCHED: ASK_SCHEDULER,
    Kind.RENDEZVOUS: SAME_RENDEZVOUS,
    Kind.COMM_INIT: N_("Every rank must call new_group, in the same order, member or not."),
}
_Sign = tuple[Kind, Confidence, str, list[LogMessage]]


@rule("startup.log_stops_early")
def log_stops_early(job: Job) -> Findings:
    if job.sees.process or job.logs(*RUNNING, "finished", "worker_exit", "job_exit"):
        return
    for kind, confidence, summary, found in [*_gave_up(job.logs), *_fell_silent(job.logs)][:1]:
        evidence = [*say.quotes(found), say.at(say.stack(found[0].stack))]
        advice = [_(_ADVICE[kind]), say.trace_next_time(job)]
        if found[-1].what == "banner":
            advice.insert(1, _("If this is only stderr, add the file that holds stdout."))
        finding = Finding(kind, confidence, summary, evidence=evidence, next_steps=advice)
        yield replace(finding, is_quoted=True).at(job.first_unfinished)


def _gave_up(logs: LogMessages) -> Iterator[_Sign]:
    if logs("clients_missing", "join_timeout", "store_unreachable", "port_in_use", "id_wait"):
        return
    for raised in logs("exception"):
        waited = classify(raised.text) is Failure.TIMEOUT or _INTERRUPTED.match(raised.text)
        functions = [frame.function for frame in raised.stack]
        if waited and "new_group" in functions:
            yield (
                Kind.COMM_INIT,
                "likely",
                _("A group was never joined by all of its ranks."),
                [raised],
            )
        elif waited and any(_ASSEMBLING.match(f) or f == "init_process_group" for f in functions):
            summary = _(
                "A process gave up, or was stopped, while it waited for the others to join."
            )
            yield Kind.RENDEZVOUS, "likely", summary, [raised]


def _fell_silent(logs: LogMessages) -> Iterator[_Sign]:
    waiting = logs("store_barrier_wait")[-1:]
    if waiting and not logs.follows(waiting[0], "store_barrier_done", "bar"):
        summary = _("The log ends while ranks wait for the others to join the store.")
        yield Kind.RENDEZVOUS, "possible", summary, waiting
    gave_up, several = logs("store_wait"), [m for m in logs("nodes") if m.details.count > 1]
    if gave_up and several and not logs("exception", "bar", "store_barrier_done", "id_wait"):
        summary = _("A process timed out at the store, and nothing shows that the nodes ever met.")
        yield Kind.RENDEZVOUS, "likely", summary, gave_up
    submitted = logs("submitted")[-1:]
    if submitted and submitted[0].details.then_silence and not logs("no_resources", "worker"):
        summary = _("The task was submitted, and nothing shows that the scheduler started it.")
        yield Kind.NEVER_LAUNCHED, "likely", summary, submitted
    banners = [banner for banner in logs("banner") if banner.details.then_silence]
    if banners and not logs.job_failed and not logs("worker") and not _on_one_node(logs):
        summary = _(
            "The launcher printed its banner and no worker ever spoke, so the nodes most likely "
            "never assembled."
        )
        several = logs("master", "nodes")
        yield Kind.RENDEZVOUS, "likely" if several else "possible", summary, [*several, banners[-1]]


def _on_one_node(logs: LogMessages) -> bool:
    if counts := [message.details.count for message in logs("nodes")]:
        return max(counts) == 1
    return bool(logs("one_node")) or any(_LOOPBACK.match(m.details.host) for m in logs("master"))
