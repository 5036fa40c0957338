"""From paths to a report: the functions of the Python interface, and what commands build on."""

from collections.abc import Sequence
from dataclasses import replace

from pytracer.analysis.engine import judge
from pytracer.analysis.finding import Finding, Kind, Ranked, warning
from pytracer.analysis.model import Diagnosis, Job
from pytracer.analysis.model.calls.align import Aligner
from pytracer.common.errors import PytracerError
from pytracer.common.message import _
from pytracer.ingest.inputs import Inputs
from pytracer.ingest.paths import PathLike
from pytracer.ingest.sources import load_attempts
from pytracer.report.text import render_text
from pytracer.trace.process import DAMAGE
from pytracer.trace.rank_map import is_on_ray
from pytracer.trace.trace import Trace

RESTARTED = "engine.restarted"
_MOST_LISTED = 8


class Report(Ranked):
    """A verdict and the other findings. It prints as `pytracer analyze` does."""

    def __repr__(self) -> str:
        return render_text(self)


def analyze(*paths: PathLike, run: str | None = None, baseline: PathLike | None = None) -> Report:
    """The verdict on the latest run's last faulty attempt, a log's last launch, or `run`."""
    report = diagnose(paths, run, baseline).report
    return Report(report.verdict, report.findings)


def load(*paths: PathLike, run: str | None = None) -> Trace:
    """The attempt that `analyze` would report on."""
    attempts = load_attempts(paths, run)
    return attempts[0] if len(attempts) == 1 else _last_faulty(attempts, None).job.trace


def diagnose(
    paths: Sequence[PathLike] | Inputs,
    run: str | None = None,
    baseline: PathLike | None = None,
    stragglers: bool = True,
) -> Diagnosis:
    """Without `stragglers`, those are sought only among the recent calls."""
    good = None if baseline is None else load_attempts([baseline])[-1]
    inputs = paths if isinstance(paths, Inputs) else Inputs(paths, surveys=True)
    return _last_faulty(load_attempts(inputs, run), good, stragglers)


def diagnose_trace(
    trace: Trace,
    baseline: Trace | None = None,
    stragglers: bool = False,
    earlier: Aligner | None = None,
) -> Diagnosis:
    try:
        recorded = Job(trace, baseline, earlier=earlier)
        job = recorded.on_common_clock()
    except DAMAGE as error:  # values of the right types that make no sense together
        raise PytracerError(f"the traces are damaged, and cannot be analysed: {error!r}") from None
    ranked = judge(job)
    # Whoever has a hang wants the verdict now. A job that is only slow is worth the longer pass.
    is_wanted = stragglers and (ranked.verdict.kind is Kind.HEALTHY or is_on_ray())
    if is_wanted and any(process.storage.past for process in trace.processes):
        job.times_all_history = True
        ranked = judge(job)
    return Diagnosis(recorded, Report(ranked.verdict, ranked.findings))


def _last_faulty(
    attempts: list[Trace], baseline: Trace | None, stragglers: bool = False
) -> Diagnosis:
    if len(attempts) > 1 and not any(p.sees.process for trace in attempts for p in trace.processes):
        earlier = [diagnose_trace(trace) for trace in attempts[-1 - _MOST_LISTED : -1]]
        return _with_history(diagnose_trace(attempts[-1], baseline), earlier, len(attempts))
    latest = None
    for trace in reversed(attempts):
        diagnosis = diagnose_trace(trace, baseline, stragglers)
        if diagnosis.report.exit_code == 1:
            return _with_outcome(diagnosis, latest) if latest else diagnosis
        latest = latest or diagnosis
    assert latest
    return latest


def _with_outcome(faulty: Diagnosis, latest: Diagnosis) -> Diagnosis:
    """Or the reader would take a job that has recovered for one that is down."""
    verdict = latest.report.verdict
    summary = _(
        "The job was restarted. Its latest attempt, {name}, is {kind}.",
        name=latest.job.trace.name,
        kind=verdict.kind,
    )
    restart = warning(summary, evidence=[verdict.summary], rule=RESTARTED)
    findings = restart, *faulty.report.findings
    verdict = _with_recovery(faulty.report.verdict, latest)
    return replace(faulty, report=Report(verdict, findings))


def _with_history(last: Diagnosis, earlier: list[Diagnosis], count: int) -> Diagnosis:
    summary = _("The log holds {count} launches or restarts. This is the last.", count=count)
    outcomes = [
        _("{name}: {verdict}", name=own.job.trace.name, verdict=own.report.verdict.summary)
        for own in earlier
    ]
    findings = warning(summary, evidence=outcomes, rule=RESTARTED), *last.report.findings
    verdict = last.report.verdict
    if earlier[-1].job.logs.job_failed:
        verdict = _with_recovery(verdict, last)
    return replace(last, report=Report(verdict, findings))


def _with_recovery(verdict: Finding, latest: Diagnosis) -> Finding:
    outcome, logs = latest.report.verdict.kind, latest.job.logs
    trains = outcome is Kind.INCONCLUSIVE and logs.trains_on
    if outcome is not Kind.HEALTHY and not trains:
        return verdict
    return replace(
        verdict, summary=_("The job recovered after a restart. {verdict}", verdict=verdict.summary)
    )
