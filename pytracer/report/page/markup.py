"""The parts of the page that are plain HTML, and so can be read and searched without scripts."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from pytracer.analysis.bandwidth import Rate
from pytracer.analysis.clocks import Clock
from pytracer.analysis.describe import plural
from pytracer.analysis.finding import Finding, Kind
from pytracer.ranges import name_ranks
from pytracer.report.printable import printable
from pytracer.report.text import headline
from pytracer.trace.trace import Trace

_OPEN_EVIDENCE = 6
_MOST_FINDINGS = 50
_MOST_ROWS = 16


def escape(text: str) -> str:
    return html.escape(printable(text))


def verdict_html(verdict: Finding) -> str:
    tone = {Kind.HEALTHY: "good", Kind.INCONCLUSIVE: "unsure"}.get(verdict.kind, "bad")
    confidence = "" if verdict.kind is Kind.INCONCLUSIVE else _tag("small", verdict.confidence)
    return (
        f'<header id="verdict" class="{tone}"><h1>{escape(headline(verdict))} {confidence}</h1>'
        f"{_tag('p', verdict.summary, 'summary')}{_body(verdict)}</header>"
    )


def findings_html(findings: Sequence[Finding]) -> str:
    items = [
        f"<details{' open' if finding.kind is Kind.STRAGGLER else ''}><summary>"
        f"{_tag('b', headline(finding))} {escape(finding.summary)}</summary>{_body(finding)}"
        "</details>"
        for finding in findings[:_MOST_FINDINGS]
    ]
    if len(findings) > _MOST_FINDINGS:
        more = plural(len(findings) - _MOST_FINDINGS, "more finding")
        items.append(_tag("p", f"{more}: see pytracer analyze --json.", "note"))
    return f'<div class="findings">{"".join(items)}</div>' if items else ""


def bandwidth_html(rates: list[Rate]) -> str:
    if not rates:
        return ""
    shown = sorted(rates[:_MOST_ROWS], key=lambda rate: (rate.op, rate.members, rate.largest_bytes))
    rows = [
        (
            str(rate.op),
            " to ".join(dict.fromkeys(map(_size, (rate.smallest_bytes, rate.largest_bytes)))),
            f"{rate.members:,}",
            f"{rate.calls:,}",
            _time(rate.transfer_ns),
            f"{_size(rate.bytes_per_second)}/s",
            f"{_size(rate.bus_bytes_per_second)}/s",
        )
        for rate in shown
    ]
    note = "Medians, without the wait for the last rank. Sends and receives are not counted."
    if len(rates) > len(shown):
        note += f" Left out: {plural(len(rates) - len(shown), 'row')} that took less time."
    heads = ("op", "size", "ranks", "calls", "time", "bandwidth", "bus bandwidth")
    return _section("bandwidth", "Bandwidth", _table(rows, heads), note)


def clocks_html(clocks: list[Clock]) -> str:
    if len(clocks) < 2 or not any(clock.offset and clock.offset.uncertainty_ns for clock in clocks):
        return ""
    ordered = sorted(clocks, key=lambda c: -abs(c.offset.ahead_ns) if c.offset else -(1 << 63))
    rows = [
        (clock.host, name_ranks(clock.ranks, 3), *_offset(clock)) for clock in ordered[:_MOST_ROWS]
    ]
    note = "Estimated from the collectives, and taken out of the timeline."
    if len(clocks) > len(rows):
        note += f" Left out: {plural(len(clocks) - len(rows), 'smaller offset')}."
    table = _table(rows, ("host", "ranks", "ahead by", "uncertainty"))
    return _section("clocks", "Clock offsets", table, note)


def sources_html(trace: Trace) -> str:
    origins = sorted({process.header.origin for process in trace.processes})
    ranks = (
        f"{len(trace.ranks):,} of {trace.world_size:,}" if trace.world_size else len(trace.ranks)
    )
    lines = [
        f"Ranks on record: {ranks}. Read from: {', '.join(f'{o}s' for o in origins)}.",
        trace.name and f"Run: {trace.name}.",
        trace.others and f"Other runs among the inputs: {', '.join(trace.others[:20])}.",
    ]
    return escape(" ".join(str(line) for line in lines if line))


def _body(finding: Finding) -> str:
    evidence = [_tag("li", line) for line in finding.evidence]
    facts = _table(finding.table) + f"<ul>{''.join(evidence[:_OPEN_EVIDENCE])}</ul>"
    if rest := evidence[_OPEN_EVIDENCE:]:
        more = _tag("summary", plural(len(rest), "more line"))
        facts += f"<details>{more}<ul>{''.join(rest)}</ul></details>"
    advice = "".join(_tag("li", step) for step in finding.next_steps)
    advice = advice and f'<div class="advice"><b>Try</b><ul>{advice}</ul></div>'
    return f'<div class="body"><div class="facts">{facts}</div>{advice}</div>'


def _offset(clock: Clock) -> tuple[str, str]:
    if clock.offset is None:
        return "unknown", "not corrected"
    if not clock.offset.uncertainty_ns:
        return "0", "the reference"
    sign = "-" if clock.offset.ahead_ns < 0 else "+"
    return sign + _time(abs(clock.offset.ahead_ns)), f"± {_time(clock.offset.uncertainty_ns)}"


def _section(id_: str, title: str, content: str, note: str) -> str:
    return f'<section id="{id_}"><h2>{title}</h2>{content}{_tag("p", note, "note")}</section>'


def _table(rows: Iterable[Sequence[str]], heads: Sequence[str] = ()) -> str:
    lines = [[_tag("th", head) for head in heads], *([_tag("td", c) for c in row] for row in rows)]
    cells = "".join(f"<tr>{''.join(line)}</tr>" for line in lines if line)
    return cells and f"<table>{cells}</table>"


def _tag(name: str, text: str, class_: str = "") -> str:
    attribute = f' class="{class_}"' if class_ else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def _size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _time(nanoseconds: int) -> str:
    if nanoseconds < 1e6:
        return f"{nanoseconds / 1e3:.0f} µs"
    return f"{nanoseconds / 1e6:.2f} ms" if nanoseconds < 1e9 else f"{nanoseconds / 1e9:,.4f} s"
