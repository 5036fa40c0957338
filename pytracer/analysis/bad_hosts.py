"""The hosts to leave out of the next attempt: those with evidence of sick hardware."""

import re
from collections.abc import Iterator, Sequence

from pytracer.analysis.finding import Kind
from pytracer.analysis.model import Diagnosis, Job
from pytracer.analysis.model.error_kinds import is_hardware_error
from pytracer.analysis.model.processes.traced_deaths import device_error_of
from pytracer.common.patterns import lazy_pattern

# The list goes into a command line, and a name can come from a log.
_HOST_NAME = lazy_pattern(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)


def bad_hosts(diagnosis: Diagnosis) -> list[str]:
    job = diagnosis.job
    known = {t.host: t.environment.get("SLURMD_NODENAME") for t in job.tree.ranks.values()}
    names = {known.get(host) or host for host in _with_evidence(diagnosis)}
    return sorted(filter(_HOST_NAME.fullmatch, names))


def _with_evidence(diagnosis: Diagnosis) -> Iterator[str]:
    job, verdict = diagnosis.job, diagnosis.report.verdict
    if diagnosis.report.exit_code == 0:
        return
    for finding in (verdict, *diagnosis.report.findings):
        if finding.kind is Kind.DEVICE_FAULT and finding.confidence != "possible":
            yield from finding.hosts
    if verdict.kind is Kind.RANK_DIED:
        yield from _killed_by_hardware(job, verdict.culprits)
    if verdict.kind in (Kind.STUCK_COLLECTIVE, Kind.COMM_INIT):
        yield from set(verdict.hosts).intersection(job.devices.failing_tools)
    failures = job.logs("node_failure")
    yield from (m.details.host for m in failures if not job.logs.was_survived(m))


def _killed_by_hardware(job: Job, ranks: Sequence[int]) -> Iterator[str]:
    for state in (job.ranks[rank] for rank in ranks if rank in job.ranks):
        ending = state.process.ending
        if is_hardware_error(f"{device_error_of(state)} {ending.text if ending else ''}"):
            yield state.process.header.host
