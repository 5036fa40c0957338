"""Runs the list of rules, notes those that fail, and ranks what they find."""

from dataclasses import replace

from pytracer.analysis.finding import Finding, Findings, Kind, Ranked, inconclusive, warning
from pytracer.analysis.limits import within_limits
from pytracer.analysis.model import Job
from pytracer.analysis.pauses import allowing_for_pauses
from pytracer.analysis.ranking import is_fault, rank_findings
from pytracer.analysis.rules import FALLBACKS, RULES
from pytracer.analysis.rules.rule import Rule
from pytracer.analysis.stated_reasons import with_stated_reasons
from pytracer.common.errors import PytracerError
from pytracer.common.message import _

FAILED_RULE = "engine.failed_rule"


def judge(job: Job) -> Ranked:
    findings = [finding for rule in RULES for finding in _findings_of(rule, job)]
    if not any(map(is_fault, findings)):
        findings += [finding for rule in FALLBACKS for finding in _findings_of(rule, job)]
    if any(finding.internal_error for finding in findings):
        summary = _("No fault shows, but one of pytracer's checks failed.")
        doubt = inconclusive(summary, _("Please report that, with the traces."), rule=FAILED_RULE)
        findings = [*map(_unproven, findings), doubt]
    ranked = rank_findings(findings)
    verdict, *others = (_with_hosts(job, own) for own in (ranked.verdict, *ranked.findings))
    return Ranked(with_stated_reasons(job, verdict), tuple(others))


def _with_hosts(job: Job, finding: Finding) -> Finding:
    tasks = (job.tree.ranks.get(rank) for rank in finding.culprits)
    return replace(finding, hosts=sorted({*finding.hosts, *(task.host for task in tasks if task)}))


def _findings_of(rule: Rule, job: Job) -> Findings:
    try:
        judged = (allowing_for_pauses(job, within_limits(job, own)) for own in rule.check(job))
        yield from (replace(own, rule=rule.id) for own in judged)
    except PytracerError:
        raise
    except Exception as error:  # the other rules still have something to say
        summary = _(
            "The {rule} check failed on this input: {error}", rule=rule.id, error=repr(error)
        )
        yield warning(summary, rule=FAILED_RULE, internal_error=True)


def _unproven(finding: Finding) -> Finding:
    """The rule that failed might have found its cause."""
    if not finding.culprits or finding.kind is Kind.STRAGGLER:
        return finding
    return replace(finding, confidence="possible", culprits=(), suspects=finding.culprits)
