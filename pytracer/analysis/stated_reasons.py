"""Whatever the verdict, it quotes the reasons that the libraries gave, known to us or not."""

import re
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.model.log_progress import ending
from pytracer.common.message import _

_MOST_LINES = 3
_MOST_READ = 200


def with_stated_reasons(job: Job, verdict: Finding) -> Finding:
    logs = job.logs
    if not logs or verdict.kind is Kind.HEALTHY:
        return verdict
    shown = "\n".join(verdict.evidence)
    distinct: dict[str, str] = {}
    lines = logs("fatal_line")[:_MOST_READ]
    stated = [*logs("last_error", "host_memory", "npu_exception")[:_MOST_READ], *lines]
    for message in stated:
        if (
            " ".join(message.parts.get("text", "").split()[:3]) in shown
            and message.what == "last_error"
        ):
            continue
        if message not in lines or not logs.follows(message, "training", "finished"):
            shape = re.sub(r"[\d\s]", "", message.parts.get("text", ""))
            distinct.setdefault(shape, message.event.quote)
    said = [quote for quote in distinct.values() if quote.partition(": ")[0] + ": " not in shown]
    if logs.job_failed and (over := ending(logs)) and over.end.what in ("finished", "loop_over"):
        said.insert(0, _("Training was over by then: {quote}", quote=over.end.event.quote))
    return replace(verdict, evidence=[*verdict.evidence, *said[:_MOST_LINES]])
