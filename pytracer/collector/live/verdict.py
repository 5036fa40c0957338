"""The child process that analyses a running job. It answers each line of JSON with another."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, Ranked
from pytracer.analysis.model import Diagnosis
from pytracer.analysis.model.calls.align import Aligner
from pytracer.api import diagnose_trace
from pytracer.common.errors import PytracerError
from pytracer.common.heap import give_back_freed_memory, prepare_for_many_traces
from pytracer.common.message import sentences
from pytracer.common.ranges import fold
from pytracer.ingest.inputs import Inputs
from pytracer.ingest.sources import load_attempts
from pytracer.report.text import render_text
from pytracer.trace.read import Outline


class Rounds:
    """Keeps what it has read and aligned, so that a stalled job's calls are read only once."""

    def __init__(self) -> None:
        self._outlines: dict[str, Outline] = {}
        self._aligners: dict[str, Aligner] = {}  # by attempt

    def report(
        self, paths: list[str], run: str, since_ns: int, owners: list[str]
    ) -> Diagnosis | None:
        """On the last faulty attempt that was alive at `since_ns` or later, else on the last."""
        try:
            attempts = load_attempts(Inputs(paths, self._outlines), run or None, owners)
        except PytracerError:  # the store may have failed; the first path is this node's own
            return self.report(paths[:1], run, since_ns, owners) if paths[1:] else None
        earlier, self._aligners, latest = self._aligners, {}, None
        for trace in reversed(attempts):
            traced = [process for process in trace.processes if process.sees.life]
            here = [process for process in traced if process.header.host == os.uname().nodename]
            if any(process.last_seen_ns >= since_ns for process in here or traced):
                diagnosis = diagnose_trace(
                    replace(trace, others=[]), earlier=earlier.get(trace.name)
                )
                self._aligners[trace.name] = diagnosis.job.aligner
                if diagnosis.report.exit_code == 1:
                    return diagnosis
                latest = latest or diagnosis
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


def _id(diagnosis: Diagnosis) -> str:
    """The same on every node that says this verdict of this attempt."""
    began_ns = min(process.header.started_ns for process in diagnosis.job.trace.processes)
    return hashlib.sha256(f"{began_ns} {_identity(diagnosis.report)}".encode()).hexdigest()[:16]


def _answer(diagnosis: Diagnosis | None) -> dict[str, object]:
    if diagnosis is None:
        return {}
    report, verdict = diagnosis.report, diagnosis.report.verdict
    warnings = [f for f in report.findings if f.kind is Kind.WARNING and f.may_be_cause]
    return {
        "kind": verdict.kind.value,
        "is_fault": report.exit_code == 1,
        "proven": verdict.confidence == "proven",
        "likely": verdict.confidence != "possible",
        "identity": _identity(report),
        # A rank that is slow at one line at every checkpoint needs no whole verdict each time.
        "habit": _habit(verdict),
        "summary": verdict.summary,
        "warnings": [sentences(f.summary, *f.next_steps) for f in warnings],
        "text": render_text(report),
        "report": {**report.to_dict(), "id": _id(diagnosis)},
        "brief": {
            "kind": verdict.kind.value,
            "confidence": verdict.confidence,
            "culprits": fold(verdict.culprits[:64]),
        },
    }


def main() -> None:
    prepare_for_many_traces()
    rounds = Rounds()
    for line in sys.stdin:
        print(json.dumps(_answer(rounds.report(**json.loads(line)))), flush=True)
        give_back_freed_memory()
    os._exit(0)  # freeing a large job takes a second


if __name__ == "__main__":
    main()
