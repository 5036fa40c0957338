"""Digests show that ranks diverged, in a stretch whose calls the disk cap has dropped."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.blame import blame_minority
from pytracer.analysis.describe import describe_group, sentence
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.ranges import name_ranks


def detect(job: Job) -> Iterator[Finding]:
    for group in job.groups:
        if (found := group.dropped_divergence) is None:
            continue
        blame = blame_minority(found.camps, group.size, group.all_seen)
        yield Finding(
            Kind.MISMATCH,
            "proven",
            sentence(
                f"{name_ranks(found.camps[1])} diverged from {name_ranks(found.camps[0])} between "
                f"collectives #{found.first} and #{found.last} of {describe_group(group)}."
            ),
            culprits=blame.culprits,
            suspects=blame.suspects,
            group=group.ref,
            seq=found.first,
            evidence=("The digests of those calls differ. The disk cap has dropped the calls.",),
            next_steps=("Run again with a larger PYTRACER_MAX_MB to see the call itself.",),
        )
