import re
import sys

import pytest

from support.environments import CHECKOUT
from support.processes import run
from support.scorecard import read_torchfrtrace
from support.stacks import PATIENCE


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("missing ranks: {2}", "right"),
        ("error msg: Culprit rank 2; Error type: COLLECTIVE_TYPE_MISMATCH", "right"),
        ("missing ranks: {2}\nmissing ranks: {0, 1, 3}", "among others"),
        ("Culprit rank 0; Error type: X, Culprit rank 12; Error type: X", "wrong"),
        ("because we missed FR dumps from ranks ({2}) so we", "no answer"),
        ("", "no answer"),
    ],
)
def test_the_peer_is_graded_by_the_ranks_that_it_names(text, grade):
    assert read_torchfrtrace(text).grade({2}) == grade


def test_silence_is_not_right_when_no_rank_is_at_fault():
    assert read_torchfrtrace("").grade(set()) == "no answer"


@pytest.mark.slow
def test_both_tools_get_evidence_from_a_hang_and_from_a_silent_fault(native_hook):
    command = [
        sys.executable,
        "-m",
        "support.scorecard",
        "other_op",
        "other_dtype",
        "other_reduce_op",
    ]

    done = run(command, {"PYTHONPATH": CHECKOUT / "tests"}, PATIENCE)

    assert done.returncode == 0, done.stderr
    assert re.search(r"^right +3 +2$", done.stdout, re.MULTILINE), done.stdout
