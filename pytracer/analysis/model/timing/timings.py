"""When a rank's calls began and ended, and how long it worked between them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytracer.trace.calls import Calls, Column


class Timings(NamedTuple):
    """One rank's calls that ended well, in order of issue. csrc/analysis/timings.h has the rows."""

    rows: Column  # in its `Calls`
    began_ns: Column
    ended_ns: Column
    blocked_ns: Column
    released_ns: Column  # when the rank went on: later than the end, if it waited only then
    worked_ns: Column  # a running total of its time outside calls, when it began to wait
    synchronises: Column  # whether it holds all members until the last has come


_TIMING = np.dtype(list(zip(Timings._fields, "qqqqqq?", strict=True)), align=True)


def timings_of(calls: Calls) -> Timings:
    timed = np.frombuffer(memoryview(calls.table().timings()), _TIMING)
    return Timings(*(timed[name] for name in Timings._fields))
