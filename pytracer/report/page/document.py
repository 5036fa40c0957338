"""Puts the page together as one file, which is forbidden to load anything."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template

import pytracer
from pytracer.analysis.finding import Kind
from pytracer.analysis.model import Diagnosis
from pytracer.common.language import LOCALES, language
from pytracer.common.message import _
from pytracer.report.anonymous import Aliases
from pytracer.report.output import output_file
from pytracer.report.page import library, markup
from pytracer.report.page.content import gather
from pytracer.report.page.labels import translations_for, worded_markup
from pytracer.report.text import headline

# They share one scope, in this order.
_SCRIPTS = (
    "text.js",
    "library.js",
    "chart.js",
    "ranks.js",
    "lane_rows.js",
    "details.js",
    "messages.js",
    "navigation.js",
    "timeline.js",
    "steps.js",
    "rank_map.js",
    "alignment.js",
    "waits.js",
    "flame.js",
    "main.js",
)


def write_page(
    diagnosis: Diagnosis, path: Path, inputs: Iterable[str], aliases: Aliases | None = None
) -> None:
    sources = {*inputs, *(process.source for process in diagnosis.job.trace.processes)}
    with output_file(path, sources) as file:
        file.write(render_page(diagnosis, aliases or Aliases()).encode())


def render_page(diagnosis: Diagnosis, aliases: Aliases) -> str:
    report, content = aliases.report(diagnosis.report), gather(diagnosis, aliases)
    draws = any(content.data[view] for view in ("lanes", "waits", "flame", "alignments", "rankMap"))
    plotly = library.plotly_source() if draws else ""
    digits, size = library.packed(plotly)
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    # What a healthy job's reader came for belongs beside the verdict.
    leading = [f for f in report.findings if f.kind is Kind.STRAGGLER and report.exit_code == 0]
    others = markup.findings_html([f for f in report.findings if f not in leading])
    data = {**content.data, "words": translations_for(script)}
    sources = markup.sources_text(diagnosis.job.trace, content.ranks_seen, pytracer.__version__)
    heading = markup.escape(_("Other findings"))
    return Template(worded_markup(_asset("page.html"))).substitute(
        language=LOCALES.get(language(), "en").replace("_", "-"),
        title=markup.escape(headline(report.verdict)),
        script_hashes=" ".join(map(_hash, (plotly, script))),
        style=_asset("style.css"),
        verdict=markup.verdict_html(report.verdict) + markup.findings_html(leading),
        findings=others and f'<section id="findings"><h2>{heading}</h2>{others}</section>',
        progress=markup.progress_html(content.progress),
        bandwidth=markup.bandwidth_html(content.rates),
        clocks=markup.clocks_html(content.clocks),
        sources=markup.escape(aliases.text(sources)),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=digits,
        plotly_bytes=size,
        script=script,
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(f"assets/{name}").read_text("utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
