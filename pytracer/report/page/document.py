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
from pytracer.report.output import output_file
from pytracer.report.page import markup
from pytracer.report.page.content import gather
from pytracer.report.page.labels import translations_for, worded_markup
from pytracer.report.text import headline

# They share one scope, in this order.
_SCRIPTS = (
    "text.js",
    "chart.js",
    "ranks.js",
    "lane_rows.js",
    "details.js",
    "timeline.js",
    "alignment.js",
    "waits.js",
    "flame.js",
    "main.js",
)


def write_page(diagnosis: Diagnosis, path: Path, inputs: Iterable[str]) -> None:
    sources = {*inputs, *(process.source for process in diagnosis.job.trace.processes)}
    with output_file(path, sources) as file:
        file.write(render_page(diagnosis).encode())


def render_page(diagnosis: Diagnosis) -> str:
    report, content = diagnosis.report, gather(diagnosis)
    draws = any(content.data[view] for view in ("lanes", "waits", "flame", "alignments"))
    plotly = (
        files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8") if draws else ""
    )
    script = '"use strict";\n' + "\n".join(map(_asset, _SCRIPTS))
    # What a healthy job's reader came for belongs beside the verdict.
    leading = [f for f in report.findings if f.kind is Kind.STRAGGLER and report.exit_code == 0]
    others = markup.findings_html([f for f in report.findings if f not in leading])
    data = {**content.data, "words": translations_for(script)}
    heading = markup.escape(_("Other findings"))
    return Template(worded_markup(_asset("page.html"))).substitute(
        language=LOCALES.get(language(), "en").replace("_", "-"),
        title=markup.escape(headline(report.verdict)),
        script_hashes=" ".join(map(_hash, (plotly, script))),
        style=_asset("style.css"),
        verdict=markup.verdict_html(report.verdict) + markup.findings_html(leading),
        findings=others and f'<section id="findings"><h2>{heading}</h2>{others}</section>',
        bandwidth=markup.bandwidth_html(content.rates),
        clocks=markup.clocks_html(content.clocks),
        sources=markup.sources_html(diagnosis.job.trace, content.ranks_seen, pytracer.__version__),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=plotly,
        script=script,
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(f"assets/{name}").read_text("utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
