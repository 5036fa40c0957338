"""The parts of the page that are plain HTML, and so can be read and searched without scripts."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.model.timing.bandwidth import Rate
from pytracer.analysis.model.timing.clocks import Clock, Offset
from pytracer.common.message import N_, _, _n, name_ranks, sentences
from pytracer.report.page.progress import Progress
from pytracer.report.printable import printable
from pytracer.report.text import confidence_of, headline
from pytracer.trace.trace import Trace

_OPEN_EVIDENCE = 6
_MOST_FINDINGS = 50
_MOST_ROWS = 16
_BAR_WIDTH = 8
_SOURCES = {
    "trace": N_("traces"),
    "snapshot": N_("snapshots"),
    "dump": N_("dumps"),
    "log": N_("logs"),
}


def escape(text: str) -> str:
    return html.escape(printable(text))


def verdict_html(verdict: Finding) -> str:
    tone = {Kind.HEALTHY: "good", Kind.INCONCLUSIVE: "unsure"}.get(verdict.kind, "bad")
    confidence = confidence_of(verdict) and _tag("small", confidence_of(verdict))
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
        more = _(
            "{count:,} more findings: see pytracer analyze --json.",
            count=len(findings) - _MOST_FINDINGS,
        )
        items.append(_tag("p", more, "note"))
    return f'<div class="findings">{"".join(items)}</div>' if items else ""


def progress_html(rows: list[Progress]) -> str:
    if not rows:
        return ""
    most = max(row.queued - row.finished for row in rows) or 1

    def cells(row: Progress) -> tuple[str, ...]:
        ahead = row.queued - row.finished
        bar = "\u2588" * -(-_BAR_WIDTH * ahead // most)
        return row.who, row.group, f"#{row.finished}", f"#{row.queued}", f"{bar} {ahead:,}"

    heads = _("ranks"), _("group"), _("device finished"), _("host queued"), _("pending")
    note = _("A host runs ahead of its device, so its stack need not show the call that is stuck.")
    table = _long_table(list(map(cells, rows[:_MOST_FINDINGS])), heads)
    return _section("progress", _("Device and host"), table, note)


def bandwidth_html(rates: list[Rate]) -> str:
    if not rates:
        return ""
    shown = sorted(rates[:_MOST_ROWS], key=_by_op) + sorted(rates[_MOST_ROWS:], key=_by_op)
    rows = [
        (
            str(rate.op),
            _(" to ").join(dict.fromkeys(map(_size, (rate.smallest_bytes, rate.largest_bytes)))),
            f"{rate.members:,}",
            f"{rate.calls:,}",
            _time(rate.transfer_ns),
            f"{_size(rate.bytes_per_second)}/s",
            f"{_size(rate.bus_bytes_per_second)}/s",
        )
        for rate in shown
    ]
    note = _("Medians, without the wait for the last rank. Sends and receives are not counted.")
    heads = (
        _("op"),
        _("size"),
        _("ranks"),
        _("calls"),
        _("time"),
        _("bandwidth"),
        _("bus bandwidth"),
    )
    return _section("bandwidth", _("Bandwidth"), _long_table(rows, heads), note)


def _by_op(rate: Rate) -> tuple[int, int, int]:
    return rate.op, rate.members, rate.largest_bytes


def clocks_html(clocks: list[Clock]) -> str:
    if len(clocks) < 2 or not any(clock.offset and clock.offset.uncertainty_ns for clock in clocks):
        return ""
    ordered = sorted(clocks, key=lambda c: -abs(c.offset.ahead_ns) if c.offset else -(1 << 63))
    rows = [(clock.host, name_ranks(clock.ranks, 3), *_offset(clock)) for clock in ordered]
    note = _("Estimated from the collectives, and taken out of the timeline.")
    heads = _("host"), _("ranks"), _("ahead by"), _("uncertainty")
    doubts = [o.uncertainty_ns for c in clocks if (o := c.offset) and o.agrees_with(Offset(0, 0))]
    if len(doubts) == len(clocks):
        agree = _(
            "The {count:,} clocks agree, as far as can be told (± {time}).",
            count=len(clocks),
            time=_time(max(doubts)),
        )
        table = _folded(agree, _table(rows, heads))
    else:
        table = _long_table(rows, heads)
    return _section("clocks", _("Clock offsets"), table, note)


def sources_text(trace: Trace, ranks_seen: int, version: str) -> str:
    origins = sorted({process.header.origin for process in trace.processes})
    seen = f"{ranks_seen:,}"
    if trace.world_size:
        seen = _("{count:,} of {world:,}", count=ranks_seen, world=trace.world_size)
    sources = _(", ").join(_(_SOURCES[origin]) for origin in origins)
    others = ", ".join(trace.others[:20])
    return sentences(
        _("Ranks on record: {count}. Read from: {sources}.", count=seen, sources=sources),
        trace.name and _("Run: {name}.", name=trace.name),
        others and _("Other runs among the inputs: {names}.", names=others),
        _("Made by pytracer {version}.", version=version),
    )


def _body(finding: Finding) -> str:
    evidence = [_tag("li", line) for line in finding.evidence]
    listing = _table(finding.listing)
    facts = listing and f'<div class="cause">{listing}</div>'
    facts += _table(finding.table) + f"<ul>{''.join(evidence[:_OPEN_EVIDENCE])}</ul>"
    if rest := evidence[_OPEN_EVIDENCE:]:
        facts += _folded(
            _n("{count:,} more line", "{count:,} more lines", len(rest)),
            f"<ul>{''.join(rest)}</ul>",
        )
    advice = "".join(_tag("li", step) for step in finding.next_steps)
    title = _tag("b", _("Try"))
    advice = advice and f'<div class="advice">{title}<ul>{advice}</ul></div>'
    return f'<div class="body"><div class="facts">{facts}</div>{advice}</div>'


def _offset(clock: Clock) -> tuple[str, str]:
    if clock.offset is None:
        return _("unknown"), _("not corrected")
    if not clock.offset.uncertainty_ns:
        return "0", _("the reference")
    sign = "-" if clock.offset.ahead_ns < 0 else "+"
    return sign + _time(abs(clock.offset.ahead_ns)), f"± {_time(clock.offset.uncertainty_ns)}"


def _section(id_: str, title: str, content: str, note: str) -> str:
    return f'<section id="{id_}"><h2>{title}</h2>{content}{_tag("p", note, "note")}</section>'


def _folded(summary: str, content: str) -> str:
    return f"<details>{_tag('summary', summary)}{content}</details>"


def _long_table(rows: Sequence[Sequence[str]], heads: Sequence[str]) -> str:
    rest = rows[_MOST_ROWS:]
    title = _n("{count:,} more row", "{count:,} more rows", len(rest))
    more = _folded(title, _table(rest, heads)) if rest else ""
    return _table(rows[:_MOST_ROWS], heads) + more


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
