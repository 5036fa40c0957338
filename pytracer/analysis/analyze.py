"""The analyser's entry points."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytracer.analysis import detectors
from pytracer.analysis.common_clock import on_common_clock
from pytracer.analysis.dump_limits import within_dump_limits
from pytracer.analysis.evidence_limits import within_evidence
from pytracer.analysis.finding import Finding, Kind, Report, warning
from pytracer.analysis.job import Job
from pytracer.analysis.no_fault import verdict_without_fault
from pytracer.analysis.ranking import rank_findings
from pytracer.errors import PytracerError
from pytracer.trace.process import DAMAGE
from pytracer.trace.sources import PathLike, load_attempts
from pytracer.trace.trace import Trace


@dataclass(frozen=True)
class Diagnosis:
    job: Job
    report: Report


def analyze(*paths: PathLike, run: str | None = None, baseline: PathLike | None = None) -> Report:
    """The verdict on the latest run's last faulty attempt, or on `run`."""
    return diagnose(paths, run, baseline).report


def load(*paths: PathLike, run: str | None = None) -> Trace:
    """The attempt that `analyze` would report on."""
    attempts = load_attempts(paths, run)
    return attempts[0] if len(attempts) == 1 else _last_faulty(attempts, None).job.trace


def diagnose(
    paths: Sequence[PathLike], run: str | None = None, baseline: PathLike | None = None
) -> Diagnosis:
    good = None if baseline is None else load_attempts([baseline])[-1]
    return _last_faulty(load_attempts(paths, run), good)


def diagnose_trace(trace: Trace, baseline: Trace | None = None) -> Diagnosis:
    try:
        recorded = Job(trace, baseline)
        job = on_common_clock(recorded)
        report = rank_findings(_findings(job), lambda: verdict_without_fault(job))
    except DAMAGE as error:  # values of the right types that make no sense together
        raise PytracerError(f"the traces are damaged, and cannot be analysed: {error!r}") from None
    return Diagnosis(recorded, within_evidence(job, report))


def _last_faulty(attempts: list[Trace], baseline: Trace | None) -> Diagnosis:
    latest = None
    for trace in reversed(attempts):
        diagnosis = diagnose_trace(trace, baseline)
        if diagnosis.report.exit_code == 1:
            return _with_outcome(diagnosis, latest) if latest else diagnosis
        latest = latest or diagnosis
    assert latest
    return latest


def _with_outcome(faulty: Diagnosis, latest: Diagnosis) -> Diagnosis:
    """Or the reader would take a job that has recovered for one that is down."""
    name, verdict = latest.job.trace.name, latest.report.verdict
    summary = f"The job was restarted. Its latest attempt, {name}, is {verdict.kind}."
    findings = (warning(summary, [verdict.summary]), *faulty.report.findings)
    return replace(faulty, report=replace(faulty.report, findings=findings))


def _findings(job: Job) -> Iterator[Finding]:
    for found in pkgutil.iter_modules(detectors.__path__):
        detector = importlib.import_module(f"{detectors.__name__}.{found.name}")
        try:
            yield from (within_dump_limits(job, finding) for finding in detector.detect(job))
        except PytracerError:
            raise
        except Exception as error:  # the other detectors still have something to say
            summary = f"The {found.name} check could not read this input: {error!r}"
            yield Finding(Kind.WARNING, "proven", summary, internal_error=True)
