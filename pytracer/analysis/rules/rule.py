"""A rule reads the model and yields findings. It runs once `RULES` lists it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pytracer.analysis.finding import Finding
from pytracer.analysis.model import Job


class Rule(NamedTuple):
    id: str  # the JSON key `rule`; never reused for another
    check: Callable[[Job], Iterator[Finding]]


def rule(id_: str) -> Callable[[Callable[[Job], Iterator[Finding]]], Rule]:
    return partial(Rule, id_)
