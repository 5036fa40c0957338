"""Has csrc/analysis go through each rank's calls, on other threads where they lie in one file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytracer._readers import Survey, Surveys
from pytracer.analysis.model.calls.recall import Recall
from pytracer.analysis.model.timing.samples import RECENT_ROWS
from pytracer.trace.events import Past, WatchdogStatus
from pytracer.trace.process import Process

_NO_PAST = Past()
_ALL_ROWS = 2**62


class Context(NamedTuple):
    """What the calls alone do not show."""

    past_through: int
    past_flags: int
    past_waits: Sequence[int]
    timed_rows: int  # only so many of the latest are timed
    sees_life: bool
    trusts_poller: bool  # a marked call without an end had then not finished
    watchdog: Sequence[tuple[int, int, int, int]]


_PLAIN = Context(0, 0, (), _ALL_ROWS, True, True, ())


def context_of(process: Process, trusts_poller: bool = True) -> Context:
    past = process.storage.past or _NO_PAST
    said = {
        s.group: (s.group, s.queued, s.finished, s.time_ns) for s in process.all(WatchdogStatus)
    }
    timed = RECENT_ROWS if process.storage.past else _ALL_ROWS
    sums = past.through, past.flags, past.longest_waits
    return Context(*sums, timed, process.sees.life, trusts_poller, tuple(said.values()))


def surveys_of(processes: Sequence[Process], recall: Recall) -> Iterator[Survey]:
    made = {process: survey for process in processes if (survey := _taken_from(process, recall))}
    stretches = [None if p in made or recall.of(p) else p.storage.recent_stretch for p in processes]
    pairs = list(zip(processes, stretches, strict=True))
    ahead = Surveys([(stretch, context_of(process)) for process, stretch in pairs if stretch])
    for process, stretch in pairs:
        survey = next(ahead) if stretch else made.pop(process, None)
        yield survey or survey_of(process, recall)


def survey_of(process: Process, recall: Recall, trusts_poller: bool = True) -> Survey:
    calls = process.calls(recall.of(process))  # first: a replaced file brings a new past
    return Survey(calls.table(), context_of(process, trusts_poller))


def _taken_from(process: Process, recall: Recall) -> Survey | None:
    survey, process.storage.survey = process.storage.survey, None
    return survey if survey and not recall.of(process) and context_of(process) == _PLAIN else None
