"""What logs do show when they do not show the cause."""

from __future__ import annotations

from pytracer.analysis.describe import describe_stack
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.statements import (
    Statement,
    Statements,
    quotes,
    statements_of,
    trace_next_time,
)

_MOST_SUSPECTS = 4
_ANOTHER_LOG = "Add the logs of the other nodes: the first error is usually in one of them."
_EARLIER_LINES = "Add what the ranks printed before this, on every node."
_SNAPSHOT = "If it hangs right now, run pytracer snapshot on each node."
# The first that the log holds is its gist.
_GISTS = (
    (
        ("work_timeout", "dump_signal", "timeout", "notify_timeout", "store_wait", "aborted"),
        "Ranks timed out waiting for a peer, and the log does not show which was at fault.",
        _ANOTHER_LOG,
    ),
    (
        ("watchdog_stuck",),
        "torch's watchdog itself hung, as it does when a CUDA call blocks or a thread keeps the "
        "GIL. It names no collective.",
        _SNAPSHOT,
    ),
    (
        ("peer_lost", "store_lost"),
        "Ranks lost their connection to a peer. They are victims, and the log does not show whose.",
        _ANOTHER_LOG,
    ),
    (
        ("library_error", "xid_software"),
        "The communication library or the driver reported an error, but not its cause.",
        "Run again with NCCL_DEBUG=INFO, or on Ascend read the first ERROR in ~/ascend/log.",
    ),
    (
        ("cancelled",),
        "The job was ended from outside. The log does not show whether it had hung before.",
        "Look in the scheduler's log for a limit or a pre-emption.",
    ),
)
_NOTES = {
    "dump_signal": "The rank that sends a dump signal is only the first to time out.",
    "folded": "Ray folded other workers' lines into these, whatever numbers they held. "
    "RAY_DEDUP_LOGS=0 keeps them.",
    "ddp_models": "DDP's complaint about the models follows from an all-gather that failed.",
    "notify_peer": "The peer that HCCL names may itself have been waiting.",
}
_SIGNS = ("bar", "training", "saving", "worker", "banner", "launcher", "submitted")


def verdict_from_logs(job: Job) -> Finding:
    """For logs that show no fault and no unfinished call."""
    said = statements_of(job)
    for whats, summary, advice in _GISTS:
        if (found := said(*whats)) and not said.was_survived(found[-1]):
            evidence = (*quotes(found, 3), *_where(said), *observations(job))
            peers = {rank for statement in said("notify_peer") for rank in statement.named}
            peers -= {statement.rank for statement in found}
            peers = peers or set(silent_ranks(job) if "timeout" in whats else ())
            seqs = [int(s.fields["seq"]) for s in said("work_timeout") if "seq" in s.fields]
            return Finding(
                Kind.INCONCLUSIVE,
                "possible",
                summary,
                suspects=tuple(sorted(peers)) if len(peers) <= _MOST_SUSPECTS else (),
                seq=min(seqs, default=None),
                evidence=evidence,
                next_steps=(advice, trace_next_time(job)),
            )
    if (
        (ends := said("finished"))
        and not said.job_failed
        and not said.follows(ends[-1], "training")
    ):
        summary = "The log shows the job finishing, and no fault."
        return Finding(Kind.HEALTHY, "likely", summary, evidence=quotes(ends[-1:]))
    if said.job_failed and (failures := said("exception", "exit")):
        return Finding(
            Kind.INCONCLUSIVE,
            "possible",
            "The job failed or was stopped, and the log does not show where that began.",
            evidence=(*quotes(failures, 3), *_where(said), *observations(job)),
            next_steps=(_EARLIER_LINES, trace_next_time(job)),
        )
    last = sorted(said(*_SIGNS, "exit"), key=lambda statement: statement.last)[-1:]
    return Finding(
        Kind.INCONCLUSIVE,
        "possible",
        "The log shows no fault, and no rank's position.",
        evidence=(*(f"The last sign of life is {s.quote}" for s in last), *_where(said)),
        next_steps=(trace_next_time(job), _SNAPSHOT),
    )


def observations(job: Job) -> list[str]:
    """Lines that keep a reader from a wrong conclusion, or hint at the right one."""
    said = statements_of(job)
    notes = [note for what, note in _NOTES.items() if said(what)]
    if any(ended.rank is not None for ended in said("exit")):
        notes.append("The rank that a launcher reports is only the first to exit on its node.")
    saving = said("saving")[-1:]
    if saving and not said.follows(saving[0], "training"):
        notes.append(f"A checkpoint was being saved: {saving[0].quote}")
    return notes + [f"A peer is named in {quote}" for quote in quotes(said("notify_peer"), 1)]


def silent_ranks(job: Job) -> list[int]:
    """The few ranks that are missing among those that timed out. That alone proves nothing."""
    said = statements_of(job)
    waiting = {rank for blockage in job.wait_graph.stalled for rank in blockage.waiters}
    waiting |= {s.rank for s in said("timeout", "peer_lost") if s.rank is not None}
    if not waiting or said("folded"):
        return []
    silent = set(range(max(job.trace.world_size, max(waiting) + 1))) - waiting
    most = max(min(_MOST_SUSPECTS, len(waiting) // 2), job.trace.world_size > 0)
    return sorted(silent) if len(silent) <= most else []


def _where(said: Statements) -> list[str]:
    """The distinct lines at which processes gave up or were interrupted."""
    places: dict[str, Statement] = {}
    for raised in said("exception")[:64]:
        if stack := describe_stack(raised.stack):
            places.setdefault(stack, raised)
    return [
        f"{'A process' if raised.rank is None else f'Rank {raised.rank}'} was at {stack}"
        for stack, raised in list(places.items())[:3]
    ]
