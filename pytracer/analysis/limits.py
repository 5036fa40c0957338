"""Where the evidence on a rank says too little for any rule to accuse it."""

from collections.abc import Sequence
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.model import Job
from pytracer.common.message import _
from pytracer.trace.events import Rank

_MOST_NAMED = 4


def within_limits(job: Job, finding: Finding) -> Finding:
    processes = [job.ranks[rank].process for rank in finding.culprits if rank in job.ranks]
    dumped = [process for process in processes if process.sees.calls_at_one_moment]
    waiters = finding.waits[0].waiters if finding.waits else ()
    over_gloo = any(group.backend == "gloo" for p in dumped for group in p.groups.values())
    if finding.kind is Kind.MISSING_RANK and over_gloo and len(dumped) > len(waiters):
        note = _(
            "The absent ranks may be waiting too: gloo's dumps hold no new_group, send or "
            "receive, and show a call that timed out as finished."
        )
        return _suspecting(replace(finding, confidence="possible"), waiters, [note])
    notes = [
        _("Rank {rank} stands for {path}, whose name gives no rank", rank=p.rank, path=p.source)
        for p in processes
        if (known := p.latest(Rank)) and known.guessed
    ]
    return _suspecting(finding, (), notes[:_MOST_NAMED]) if notes else finding


def _suspecting(finding: Finding, others: Sequence[int], notes: Sequence[str]) -> Finding:
    suspects = *finding.culprits, *others
    return replace(finding, culprits=(), suspects=suspects, evidence=(*notes, *finding.evidence))
