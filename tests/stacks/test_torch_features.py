import sys

import pytest

from support.stacks import (
    STACK_JOBS,
    assert_healthy,
    assert_stall_is_named,
    assert_unchanged_and_healthy,
    results,
    torchrun,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]


def test_compile_makes_the_same_graphs_under_both_hooks(tmp_path):
    command = torchrun(sys.executable, STACK_JOBS / "compiled.py")

    untraced = assert_unchanged_and_healthy(command, tmp_path / "native")
    assert "rank0 graphs 0" not in untraced
    in_python = results(traced(command, tmp_path / "python"), {"PYTRACER_HOOK": "python"})
    # Dynamo also counts the frames of the standard library that the Python hook calls, and skips.
    assert all(" frames " in line for line in set(in_python) ^ set(untraced))
    assert_healthy(tmp_path / "python")
    assert_stall_is_named(traced(command, tmp_path / "bad"), tmp_path / "bad")


def test_pipelining(tmp_path):
    command = torchrun(sys.executable, STACK_JOBS / "pipeline.py")

    assert_unchanged_and_healthy(command, tmp_path / "good")
    assert_stall_is_named(traced(command, tmp_path / "bad"), tmp_path / "bad", rank=0)
