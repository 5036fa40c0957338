"""The report for a bug tracker. All that comes from the job stands in fenced blocks, as text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pytracer
from pytracer.analysis.finding import Finding, Ranked
from pytracer.analysis.model import Diagnosis, Job
from pytracer.common.message import _, name_ranks
from pytracer.report.anonymous import Aliases
from pytracer.report.columns import aligned
from pytracer.report.printable import printable
from pytracer.report.text import confidence_of, headline, render_findings, render_text

_MOST_VERSIONS = 24


def render_markdown(diagnosis: Diagnosis, aliases: Aliases) -> str:
    report = aliases.report(diagnosis.report)
    verdict, confidence = report.verdict, confidence_of(report.verdict)
    parts = [f"### pytracer: {headline(verdict)}" + (confidence and f" ({confidence})")]
    parts += _block("", _body(replace(verdict, next_steps=())))
    parts += _block(_("Try"), verdict.next_steps)
    parts += _block(_("Other findings"), render_findings(report.findings))
    parts += _block(_("Versions"), map(aliases.text, aligned(list(_versions(diagnosis.job)))))
    return "\n\n".join(parts)


def _body(verdict: Finding) -> list[str]:
    return [line.removeprefix("  ") for line in render_text(Ranked(verdict)).split("\n")[1:]]


def _versions(job: Job) -> Iterator[tuple[str, str, str]]:
    """With the ranks that have each, where they differ."""
    holders: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for task in job.tree.ranks.values() or job.tree.tasks:
        for name, version in task.description.versions.items():
            holders[name][version] += [] if task.rank is None else [task.rank]
    yield "pytracer", pytracer.__version__, ""
    if job.trace.world_size:
        yield _("ranks"), f"{job.trace.world_size:,}", ""
    for name, versions in sorted(holders.items())[:_MOST_VERSIONS]:
        for version, ranks in list(versions.items())[:4]:
            yield name, version, name_ranks(ranks, 4) if ranks and len(versions) > 1 else ""


def _block(title: str, lines: Iterable[str]) -> list[str]:
    if not (text := "\n".join(printable(line).rstrip() for line in lines).strip("\n")):
        return []
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [*([f"**{title}**"] if title else []), f"{fence}text\n{text}\n{fence}"]
