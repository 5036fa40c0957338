"""The report as text: the answer first, on one screen at any job size."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from pytracer.analysis.finding import Finding, Kind, Report
from pytracer.ranges import name_ranks
from pytracer.report.printable import printable

_WIDTH = 100
_QUOTE = re.compile(r"\S:\d+: ")
_MOST_EVIDENCE = 16
_MOST_FINDINGS = 8
_MOST_EVIDENCE_PER_FINDING = 4
_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "1;31", "1;32", "1;33"


def render_text(report: Report, colour: bool = False) -> str:
    lines = [*_verdict(report.verdict), *_other_findings(report.findings)]
    return "\n".join(
        f"\x1b[{style}m{printable(text)}\x1b[0m" if colour and style else printable(text)
        for text, style in lines
    )


def headline(finding: Finding) -> str:
    title = finding.kind.value.replace("_", " ").upper()
    if finding.culprits:
        return f"{title}: {name_ranks(finding.culprits)}"
    return f"{title}: suspect {name_ranks(finding.suspects)}" if finding.suspects else title


def _verdict(verdict: Finding) -> Iterator[tuple[str, str]]:
    style = {Kind.HEALTHY: _GREEN, Kind.INCONCLUSIVE: _YELLOW}.get(verdict.kind, _RED)
    confidence = "" if verdict.kind is Kind.INCONCLUSIVE else f"  ({verdict.confidence})"
    yield headline(verdict) + confidence, style
    yield from ((line, _BOLD) for line in _wrapped(verdict.summary))
    advice = [line for step in verdict.next_steps for line in _wrapped(step, "Try: ")]
    for block in (_table(verdict.table), _evidence(verdict.evidence, _MOST_EVIDENCE), advice):
        if block:
            yield "", ""
            yield from ((line, "") for line in block)


def _other_findings(findings: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    if findings:
        yield "", ""
    for finding in findings[:_MOST_FINDINGS]:
        label = finding.kind.value.replace("_", " ").capitalize()
        lines = _wrapped(" ".join([finding.summary, *finding.next_steps[:1]]), f"{label}: ")
        if finding.kind in (Kind.WARNING, Kind.STRAGGLER):
            shown = _evidence(finding.evidence, _MOST_EVIDENCE_PER_FINDING)
            lines += [f"  {line}" for line in (*_table(finding.table), *shown)]
        yield from ((line, _DIM) for line in lines)
    if len(findings) > _MOST_FINDINGS:
        yield f"  {len(findings) - _MOST_FINDINGS} more findings are in --json.", _DIM


def _wrapped(text: str, label: str = "") -> list[str]:
    return textwrap.wrap(
        label + text,
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="    " if label else "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _is_prose(line: str) -> bool:
    """A stack or a quoted log line must stay whole to be searched for."""
    return line.endswith(".") and not _QUOTE.search(line)


def _evidence(lines: Sequence[str], most: int) -> list[str]:
    shown = [
        wrapped
        for line in lines[:most]
        for wrapped in (_wrapped(line) if _is_prose(line) else [f"  {line}"])
    ]
    return shown + (
        [f"  ({len(lines) - most} more lines are in --json)"] if len(lines) > most else []
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = max(map(len, rows), default=0)
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(columns)]
    padded = (
        [cell.ljust(width) for cell, width in zip(row, widths, strict=False) if width]
        for row in rows
    )
    return [f"  {'   '.join(cells)}".rstrip() for cells in padded]
