"""Which of a running thread's samples a snapshot keeps."""

import pytest

from pytracer.probe.stacks import Stacks

EARLY = [["train.py", 20, "<module>"]]
LATE = [["train.py", 21, "<module>"], ["train.py", 15, "count"], ["train.py", 15, "<genexpr>"]]
WITHOUT_CALLERS = LATE[-1:]
EXITING = [["threading.py", 1590, "_shutdown"]]


@pytest.mark.parametrize(
    ("stacks", "kept"),
    [
        ([EARLY, EARLY, LATE], LATE),
        ([EARLY, LATE, WITHOUT_CALLERS], LATE),
        ([WITHOUT_CALLERS, LATE, EARLY], EARLY),
        ([LATE, EXITING], EXITING),
    ],
)
def test_it_is_the_latest_that_has_its_callers(stacks, kept):
    samples = [[{"id": 7, "gil": True, "stack": stack}] for stack in stacks]

    assert Stacks(samples).threads() == [{"id": 7, "gil": True, "stack": kept, "moving": True}]
