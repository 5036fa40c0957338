"""Puts the records of an exported log in the order in which they were printed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise

from pytracer.common.message import N_
from pytracer.ingest.streams import Unreadable

Record = tuple[str, bytes]  # its time as the export spells it, or nothing, and its text

MOST_REVERSED_BYTES = 1 << 30
_RECORD_BYTES = 200  # what Python adds to each
_SAMPLE_RECORDS, _SAMPLE_TIMES = 5000, 200
_EPOCH = re.compile(r"\d{10,19}(?:\.\d+)?")
_CLOCK = re.compile(r".{0,32}\d:\d\d.{0,32}")


def oldest_first(records: Iterable[Record]) -> Iterator[bytes]:
    rest = iter(records)
    sample = list(islice(rest, _SAMPLE_RECORDS))
    spelt = islice((time for time, _ in groupby(time for time, _ in sample)), _SAMPLE_TIMES)
    times = list(filter(None, map(seconds_of, spelt)))
    rise = sum((after > before) - (after < before) for before, after in pairwise(times))
    if rise > 0 or (rise == 0 and _direction(sample) >= 0):
        return (text for _, text in chain(sample, rest))
    everything = _held(chain(sample, rest))[::-1]
    if _direction(everything) < 0:  # records of one second were listed in the order of printing
        alike = groupby(everything, key=lambda record: record[0])
        everything = [record for _, same in alike for record in list(same)[::-1]]
    return (text for _, text in everything)


def seconds_of(time: str) -> float | None:
    from dateutil import parser  # most logs are no export

    if _EPOCH.fullmatch(time):
        return float(time)  # of whatever unit: only the order matters
    try:
        clean = time.replace(" @ ", " ")  # Kibana
        return parser.parse(clean, ignoretz=True).timestamp() if _CLOCK.fullmatch(time) else None
    except (ValueError, OverflowError):
        return None


def _direction(records: list[Record]) -> int:
    """Positive if tracebacks read from top to bottom."""
    return sum(
        (b"Traceback (most" in upper and b'File "' in lower)
        - (b"Traceback (most" in lower and b'File "' in upper)
        for (_, upper), (_, lower) in pairwise(records)
    )


def _held(records: Iterator[Record]) -> list[Record]:
    kept, size = [], 0
    for record in records:
        kept.append(record)
        if (size := size + len(record[1]) + _RECORD_BYTES) > MOST_REVERSED_BYTES:
            raise Unreadable(N_("{path} is too large to be read newest first; export it again"))
    return kept
