"""Every kind of hang in a job of many hosts: the verdict, and how its work grows with the ranks."""

import sys

import pytest

from pytracer.api import diagnose_trace
from pytracer.trace.trace import Trace
from support.synthetic import report_of
from support.wide_hangs import HANGS

# Each of these receives waits for all other ranks. Only gloo and MPI have them.
QUADRATIC = {"all_receive_from_any"}


def lines_run(hang, size):
    """A measure of work that does not depend on the machine."""
    trace, count = Trace([rank.process() for rank in hang.ranks(size)]), 0

    def counter(_frame, _event, _argument):
        nonlocal count
        count += 1
        return counter

    earlier = sys.gettrace()
    sys.settrace(counter)
    try:
        diagnose_trace(trace)
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("name", HANGS)
def test_the_verdict(name):
    hang, report = HANGS[name], report_of(HANGS[name].ranks(64))
    found = report.findings[0] if hang.kind == "straggler" else report.verdict
    assert (found.kind, tuple(found.culprits)) == (hang.kind, tuple(hang.culprits))


@pytest.mark.parametrize("name", sorted(HANGS.keys() - QUADRATIC))
def test_work_grows_no_faster_than_the_job(name):
    report_of(HANGS[name].ranks(32))  # imports and caches
    small, middle, large = (lines_run(HANGS[name], size) for size in (64, 128, 256))
    assert 0 < large - middle < 2.02 * (middle - small)


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("each_host_has_a_stalled_rank", "(ranks 0-7) for rank 0, which is blocked at data.py:20"),
        ("each_host_has_a_stalled_rank", "Other calls wait for ranks 8, 16, 24."),
        (
            "each_host_loses_a_rank",
            "Rank 0 left cleanly and never issued all_reduce #4 of group tp0",
        ),
        ("each_host_loses_a_rank", "Other calls wait for ranks 8, 16, 24."),
        ("all_have_entered_on_each_host", "Ranks 8-31 are stuck in other groups."),
        ("each_host_waits_in_new_group", "Ranks 8-31 are stuck in other groups."),
        ("each_host_waits_for_its_communicator", "Ranks 8-31 are stuck in other groups."),
        ("every_rank_raises", "each raised an error like ValueError: no shard 0."),
    ],
)
def test_a_fault_on_every_host_is_not_told_as_that_of_the_first(name, sentence):
    assert sentence in report_of(HANGS[name].ranks(32)).verdict.summary
