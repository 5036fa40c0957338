"""Digests show that ranks diverged, in a stretch whose calls the disk cap has dropped."""

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.rules.blame import blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _


@rule("mismatch.trimmed")
def trimmed(job: Job) -> Findings:
    for group in job.groups:
        if found := group.dropped_divergence:
            template = N_(
                "{Ranks} diverged from {others} between collectives #{first} and #{last} of "
                "{group}."
            )
            sides = {"ranks": found.sides[1], "others": found.sides[0]}
            yield Finding(
                Kind.MISMATCH,
                "proven",
                _(template, first=found.first, last=found.last, group=say.group(group), **sides),
                *blame_minority(found.sides, group.size, group.all_seen),
                group=group.ref,
                seq=found.first,
                evidence=[
                    _("The digests of those calls differ. The disk cap has dropped the calls.")
                ],
                next_steps=[_("Run again with a larger PYTRACER_MAX_MB to see the call itself.")],
            )
