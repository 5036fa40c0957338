"""What logs do show when they do not show the cause."""

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, inconclusive
from pytracer.analysis.model import Job
from pytracer.analysis.model.log_messages import LogMessages
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _

_MOST_SUSPECTS = 4
_ANOTHER_LOG = N_("Add the logs of the other nodes: the first error is usually in one of them.")
_SNAPSHOT = N_("If it hangs right now, run pytracer snapshot on each node.")
# The first that the log holds is its gist.
_GISTS = (
    (
        ("work_timeout", "dump_signal", "timeout", "notify_timeout", "store_wait", "aborted"),
        N_("Ranks timed out waiting for a peer, and the log does not show which was at fault."),
        _ANOTHER_LOG,
    ),
    (
        ("watchdog_stuck",),
        N_(
            "torch's watchdog itself hung, as it does when a CUDA call blocks or a thread keeps "
            "the GIL. It names no collective."
        ),
        _SNAPSHOT,
    ),
    (
        ("peer_lost", "store_lost"),
        N_(
            "Ranks lost their connection to a peer. They are victims, and the log does not show "
            "whose."
        ),
        _ANOTHER_LOG,
    ),
    (
        ("library_error", "xid_software"),
        N_("The communication library or the driver reported an error, but not its cause."),
        N_("Run again with NCCL_DEBUG=INFO, or on Ascend read the first ERROR in ~/ascend/log."),
    ),
    (
        ("cancelled",),
        N_("The job was ended from outside. The log does not show whether it had hung before."),
        N_("Look in the scheduler's log for a limit or a pre-emption."),
    ),
)
_NOTES = {
    "dump_signal": N_("The rank that sends a dump signal is only the first to time out."),
    "folded": N_(
        "Ray folded other workers' lines into these, whatever numbers they held. "
        "RAY_DEDUP_LOGS=0 keeps them."
    ),
    "ddp_models": N_("DDP's complaint about the models follows from an all-gather that failed."),
    "notify_peer": N_("The peer that HCCL names may itself have been waiting."),
}
_SIGNS = ("bar", "training", "saving", "worker", "banner", "launcher", "submitted")


@rule("fallback.logs")
def logs_alone(job: Job) -> Findings:
    logs = job.logs
    if not logs or job.traced or (job.sees_calls and not logs.job_failed):
        return
    again, context = say.trace_next_time(job), [*_where(logs), *observations(job)]
    for whats, summary, advice in _GISTS:
        if (found := logs(*whats)) and not logs.was_survived(found[-1]):
            peers = {rank for message in logs("notify_peer") for rank in message.named}
            peers -= {message.rank for message in found}
            peers = peers or set(job.silent_ranks if "timeout" in whats else ())
            seqs = (message.details.seq for message in logs("work_timeout"))
            seq = min((seq for seq in seqs if seq is not None), default=None)
            finding = inconclusive(
                _(summary), _(advice), again, seq=seq, evidence=[*say.quotes(found, 3), *context]
            )
            yield replace(finding, suspects=sorted(peers) if len(peers) <= _MOST_SUSPECTS else ())
            return
    ends = logs("finished")
    if ends and not logs.job_failed and not logs.follows(ends[-1], "training"):
        summary = _("The log shows the job finishing, and no fault.")
        yield Finding(Kind.HEALTHY, "likely", summary, evidence=say.quotes(ends[-1:]))
    elif logs.job_failed and (failures := logs("exception", "exit")):
        summary = _("The job failed or was stopped, and the log does not show where that began.")
        advice = _("Add what the ranks printed before this, on every node.")
        yield inconclusive(summary, advice, again, evidence=[*say.quotes(failures, 3), *context])
    else:
        last = sorted(logs(*_SIGNS, "exit"), key=lambda message: message.last)[-1:]
        signs = [_("The last sign of life is {quote}", quote=quote) for quote in say.quotes(last)]
        summary = _("The log shows no fault, and no rank's position.")
        yield inconclusive(summary, again, _(_SNAPSHOT), evidence=[*signs, *_where(logs)])


def observations(job: Job) -> Iterator[str]:
    """Lines that keep a reader from a wrong conclusion, or hint at the right one."""
    logs = job.logs
    yield from (_(note) for what, note in _NOTES.items() if logs(what))
    if any(ended.rank is not None for ended in logs("exit")):
        yield _("The rank that a launcher reports is only the first to exit on its node.")
    if (saving := logs("saving")) and not logs.follows(saving[-1], "training"):
        yield _("A checkpoint was being saved: {quote}", quote=saving[-1].event.quote)
    for quote in say.quotes(logs("notify_peer"), 1):
        yield _("A peer is named in {quote}", quote=quote)


def _where(logs: LogMessages) -> Iterator[str]:
    """The distinct lines at which processes gave up or were interrupted."""
    places: dict[str, int | None] = {}
    for raised in logs("exception")[:64]:
        if stack := say.stack(raised.stack):
            places.setdefault(stack, raised.rank)
    for stack, rank in list(places.items())[:3]:
        yield _("{Who} was at {place}", who=_("a process") if rank is None else [rank], place=stack)
