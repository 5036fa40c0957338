"""The report as text: the answer first, on one screen at any job size."""

from collections.abc import Iterator, Sequence

from pytracer.analysis.finding import Finding, Kind, Ranked
from pytracer.common.message import N_, Message, _, sentences
from pytracer.report.columns import aligned, wrapped
from pytracer.report.printable import printable

_WIDTH = 100
_MOST_EVIDENCE = 16
_MOST_FINDINGS = 8
_MOST_EVIDENCE_PER_FINDING = 4
_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "1;31", "1;32", "1;33"
_TITLES = {
    Kind.MISMATCH: N_("MISMATCH"),
    Kind.MISSING_RANK: N_("MISSING RANK"),
    Kind.HOST_STALL: N_("HOST STALL"),
    Kind.RANK_DIED: N_("RANK DIED"),
    Kind.DEADLOCK: N_("DEADLOCK"),
    Kind.STUCK_COLLECTIVE: N_("STUCK COLLECTIVE"),
    Kind.COMM_INIT: N_("COMM INIT"),
    Kind.RENDEZVOUS: N_("RENDEZVOUS"),
    Kind.DEVICE_FAULT: N_("DEVICE FAULT"),
    Kind.NEVER_LAUNCHED: N_("NEVER LAUNCHED"),
    Kind.HEALTHY: N_("HEALTHY"),
    Kind.INCONCLUSIVE: N_("INCONCLUSIVE"),
    Kind.CONSEQUENCE: N_("CONSEQUENCE"),
    Kind.WARNING: N_("WARNING"),
    Kind.STRAGGLER: N_("STRAGGLER"),
}
_CONFIDENCES = {"proven": N_("proven"), "likely": N_("likely"), "possible": N_("possible")}


def render_text(report: Ranked, colour: bool = False) -> str:
    lines = [*_verdict(report.verdict), *_other_findings(report.findings)]
    return "\n".join(
        f"\x1b[{style}m{printable(text)}\x1b[0m" if colour and style else printable(text)
        for text, style in lines
    )


def render_findings(findings: Sequence[Finding]) -> list[str]:
    return [text.removeprefix("  ") for text, _style in _other_findings(findings)]


def headline(finding: Finding) -> str:
    title = _(_TITLES[finding.kind])
    if finding.culprits:
        return _("{title}: {ranks}", title=title, ranks=finding.culprits)
    if finding.suspects:
        return _("{title}: suspect {ranks}", title=title, ranks=finding.suspects)
    return title


def confidence_of(verdict: Finding) -> str:
    return "" if verdict.kind is Kind.INCONCLUSIVE else _(_CONFIDENCES[verdict.confidence])


def _verdict(verdict: Finding) -> Iterator[tuple[str, str]]:
    style = {Kind.HEALTHY: _GREEN, Kind.INCONCLUSIVE: _YELLOW}.get(verdict.kind, _RED)
    confidence = confidence_of(verdict)
    yield headline(verdict) + (confidence and f"  ({confidence})"), style
    yield from ((line, _BOLD) for line in _wrapped(verdict.summary))
    advice = [line for step in verdict.next_steps for line in _wrapped(step, _("Try"))]
    evidence = _evidence(verdict.evidence, _MOST_EVIDENCE)
    for block in (_table(verdict.listing), _table(verdict.table), evidence, advice):
        if block:
            yield "", ""
            yield from ((line, "") for line in block)


def _other_findings(findings: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    if findings:
        yield "", ""
    for finding in findings[:_MOST_FINDINGS]:
        label = _(_TITLES[finding.kind]).capitalize()
        lines = _wrapped(sentences(finding.summary, *finding.next_steps[:1]), label)
        if finding.kind in (Kind.WARNING, Kind.STRAGGLER):
            shown = _evidence(finding.evidence, _MOST_EVIDENCE_PER_FINDING)
            lines += [f"  {line}" for line in (*_table(finding.table), *shown)]
        yield from ((line, _DIM) for line in lines)
    if (more := len(findings) - _MOST_FINDINGS) > 0:
        yield _("  {count} more findings are in --json.", count=more), _DIM


def _wrapped(text: str, label: str = "") -> list[str]:
    labelled = _("{label}: {text}", label=label, text=text) if label else text
    return wrapped(labelled, _WIDTH, "  ", "    " if label else "  ")


def _evidence(lines: Sequence[str], most: int) -> list[str]:
    shown = []
    for line in lines[:most]:
        shown += _wrapped(line) if isinstance(line, Message) and line.is_prose else [f"  {line}"]
    if len(lines) > most:
        shown.append(_("  ({count} more lines are in --json)", count=len(lines) - most))
    return shown


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"  {line}".rstrip() for line in aligned(rows)]
