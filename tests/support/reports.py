"""Waits for a verdict on a job that is still running."""

import contextlib
import time

import pytracer
from support.processes import PATIENCE


def report_when(traces, accept, timeout=PATIENCE / 2, job=None, **options):
    """The first report that `accept` takes. Fails once the time is up, or `job` has ended."""
    report, deadline = None, time.monotonic() + timeout
    while True:
        time.sleep(0.3 if job is None else 1)  # each look costs CPU that the job needs
        is_over = time.monotonic() > deadline or (job is not None and job.poll() is not None)
        with contextlib.suppress(pytracer.PytracerError):
            report = pytracer.analyze(traces, **options)
            if accept(report):
                break
        assert not is_over, f"the verdict stayed:\n{report}"
    print(report)
    assert not any(finding.internal_error for finding in report.findings)
    return report
