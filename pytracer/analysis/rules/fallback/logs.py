"""What logs do show when they do not show the cause."""

from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, inconclusive
from pytracer.analysis.model import Job
from pytracer.analysis.model.log_messages import LogMessages
from pytracer.analysis.model.log_progress import ending, last_sign
from pytracer.analysis.rules.rule import rule
from pytracer.analysis.wording.errors import NPU_KERNEL
from pytracer.common.message import N_, _

_MOST_SUSPECTS = 4
_ANOTHER_LOG = N_("Add the logs of the other nodes: the first error is usually in one of them.")
_SNAPSHOT = N_("If it hangs right now, run pytracer snapshot on each node.")
# The first that the log holds is its gist.
_GISTS = (
    (
        ("npu_exception",),
        N_("A kernel raised an exception on an NPU. The log does not show which rank ran it."),
        NPU_KERNEL,
    ),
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
        ("engine_watchdog",),
        N_("SGLang's watchdog found a forward pass stuck. The log does not show on which rank."),
        _SNAPSHOT,
    ),
    (
        ("engine_wait",),
        N_(
            "vLLM's engine waits for its workers, which hang or are still compiling. The message "
            "is not about the size of /dev/shm."
        ),
        _SNAPSHOT,
    ),
    (
        ("xla_wait",),
        N_("XLA's threads wait for a device that has not reached their collective operation."),
        N_("Look for an error, such as lack of memory, or a branch on one device only."),
    ),
    (
        ("fatal_line", "last_error"),
        N_("A library or the driver reported an error for which pytracer has no advice."),
        N_("Start from the first of the quoted lines: later errors often follow from it."),
    ),
)
_FROM_OUTSIDE = (
    (
        ("time_limit",),
        N_("The job was ended at its time limit."),
        N_("If its last step was just before, ask for more time. If long before, it had hung."),
    ),
    (
        ("hangup",),
        N_("The job was ended by SIGHUP, which nearly always means that its terminal was closed."),
        N_("Start it under setsid or tmux. nohup is not enough: torchrun replaces its protection."),
    ),
    (
        ("first_task_exited",),
        N_("srun killed the tasks that were still running some time after the first had exited."),
        N_("See why that task left early. If it may, pass --wait=0 to srun."),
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


@rule("fallback.logs")
def logs_alone(job: Job) -> Findings:
    logs = job.logs
    if not logs or job.traced or (job.sees_calls and not logs.job_failed):
        return
    again, context = say.trace_next_time(job), [*_where(logs), *observations(job)]
    signs = list(say.signs_of_life(logs))
    stopped = logs(*(what for whats, *_words in _FROM_OUTSIDE for what in whats))[:1]
    troubles = (what for whats, *_words in _GISTS[:-1] for what in whats)
    came_first = stopped and not logs.preceded(stopped[0], *troubles)
    for whats, summary, advice in (*_FROM_OUTSIDE, *_GISTS) if came_first else _GISTS:
        if (found := logs(*whats)) and not logs.was_survived(found[-1]):
            peers = {rank for message in logs("notify_peer") for rank in message.named}
            peers -= {message.rank for message in found}
            peers = peers or set(job.silent_ranks if "timeout" in whats else ())
            seqs = (message.details.seq for message in logs("work_timeout"))
            seq = min((seq for seq in seqs if seq is not None), default=None)
            evidence = [*say.quotes(found, 3), *(signs if came_first else [*signs[:-1], *context])]
            finding = inconclusive(_(summary), _(advice), again, seq=seq, evidence=evidence)
            yield replace(finding, suspects=sorted(peers) if len(peers) <= _MOST_SUSPECTS else ())
            return
    over = None if logs.job_failed else ending(logs)
    if over and not over.unfinished:
        summary = _("The log shows the job finishing, and no fault.")
        yield Finding(Kind.HEALTHY, "likely", summary, evidence=say.quotes([over.end]))
    elif over and over.unfinished:
        summary = N_("Training is over, but the log does not show the end of what followed it.")
        if over.unfinished.what == "spawned":
            summary = N_("Training is over, but the log does not show process {pid} exiting.")
        yield inconclusive(
            _(summary, **over.unfinished.parts),
            _("Saving and evaluating often need every rank: look for a call that only one makes."),
            _(_SNAPSHOT),
            evidence=[*say.quotes([over.unfinished, over.end]), *observations(job)],
        )
    elif logs.job_failed and (failures := logs("exception", "exit")):
        summary = _("The job failed or was stopped, and the log does not show where that began.")
        advice = _("Add what the ranks printed before this, on every node.")
        yield inconclusive(summary, advice, again, evidence=[*say.quotes(failures, 3), *context])
    elif (errors := logs("bare_error")) and not logs.was_survived(errors[-1]):
        summary = _("The log holds part of an error, but not enough of it to tell the cause.")
        advice = _("Give the whole log, with the lines before and after these.")
        yield inconclusive(summary, advice, again, evidence=[*say.quotes(errors, 3), *signs])
    else:
        yield inconclusive(
            _("The log shows no fault, and no rank's position."),
            again,
            _(_SNAPSHOT),
            _("If it exited with status 0, all is well: most launchers print nothing then."),
            evidence=[*signs, *_where(logs), *_last_line(logs)],
        )


def _last_line(logs: LogMessages) -> Iterator[str]:
    """A program may say in its own words that it is done."""
    sign = last_sign(logs)
    for line in logs("last_line"):
        is_later = not sign or line.event.quote.split(": ")[0] != sign.event.quote.split(": ")[0]
        if is_later and (not sign or line.event.file == sign.event.file):
            yield _("Its output ends with {quote}", quote=line.event.quote)
            return


def observations(job: Job) -> Iterator[str]:
    """Lines that keep a reader from a wrong conclusion, or hint at the right one."""
    logs = job.logs
    yield from (_(note) for what, note in _NOTES.items() if logs(what))
    if any(ended.rank is not None for ended in logs("exit")):
        yield _("The rank that a launcher reports is only the first to exit on its node.")
    if (saving := logs("saving")) and not logs.follows(saving[-1], "training", "saved"):
        yield _("A checkpoint was being saved: {quote}", quote=saving[-1].event.quote)
    for quote in say.quotes(logs("notify_peer"), 1):
        yield _("A peer is named in {quote}", quote=quote)


def _where(logs: LogMessages) -> Iterator[str]:
    """The distinct lines at which processes gave up or were interrupted."""
    places: dict[str, int | None] = {}
    for shown in logs("exception", "stack")[:64]:
        if stack := say.stack(shown.stack):
            places.setdefault(stack, shown.rank)
    for stack, rank in list(places.items())[:3]:
        yield _("{Who} was at {place}", who=_("a process") if rank is None else [rank], place=stack)
