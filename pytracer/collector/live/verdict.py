"""The child process that analyses a running job. It prints one JSON object, or nothing."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, Ranked
from pytracer.api import diagnose_trace
from pytracer.common.errors import PytracerError
from pytracer.common.message import sentences
from pytracer.ingest.sources import load_attempts
from pytracer.report.text import render_text


def current_report(directory: str, run: str, since_ns: int, owners: list[str]) -> Ranked | None:
    """On the last faulty attempt that was alive at `since_ns` or later, else on the last."""
    try:
        attempts = load_attempts([directory], run or None, owners)
    except PytracerError:
        return None
    latest = None
    for trace in reversed(attempts):
        traced = [process for process in trace.processes if process.sees.life]
        here = [process for process in traced if process.header.host == os.uname().nodename]
        if any(process.last_seen_ns >= since_ns for process in here or traced):
            report = diagnose_trace(replace(trace, others=[])).report
            if report.exit_code == 1:
                return report
            latest = latest or report
    return latest


def _habit(verdict: Finding) -> str:
    passing = verdict.kind is Kind.HOST_STALL and verdict.confidence != "proven"
    return f"{verdict.culprits} {verdict.next_steps}" if passing else ""


def _identity(report: Ranked) -> str:
    """Equal for verdicts that tell the user nothing new."""
    verdict = report.verdict
    if report.exit_code != 1:
        return f"{verdict.rule} {verdict.next_steps}"
    return f"{verdict.kind} {verdict.culprits} {verdict.seq} {bool(_habit(verdict))}"


def main(directory: str, run: str, since_ns: int, owners: list[str]) -> None:
    if report := current_report(directory, run, since_ns, owners):
        verdict = report.verdict
        warnings = [f for f in report.findings if f.kind is Kind.WARNING and f.may_be_cause]
        answer = {
            "kind": verdict.kind.value,
            "is_fault": report.exit_code == 1,
            "proven": verdict.confidence == "proven",
            "identity": _identity(report),
            # A rank that is slow at one line at every checkpoint needs no whole verdict each time.
            "habit": _habit(verdict),
            "summary": verdict.summary,
            "warnings": [sentences(f.summary, *f.next_steps) for f in warnings],
            "text": render_text(report),
        }
        print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4].split(","))
