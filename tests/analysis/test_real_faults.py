"""Each fault, as four real gloo ranks, under both hooks."""

import pytest

FAULTS = {  # the job, its kind, and words that the verdict must hold
    "smaller_tensor": ("mismatch", "512 x float32"),
    "larger_tensor": ("mismatch", "2,048 x float32"),
    "larger_broadcast_buffer": ("mismatch", "2,048 x float32"),
    "other_dtype": ("mismatch", "int32"),
    "other_op": ("mismatch", "issued broadcast"),
    "other_reduce_op": ("mismatch", "max"),
    "other_root": ("mismatch", "root 3"),
    "wrong_split": ("mismatch", "which expects 3"),
    "skipped_call": ("mismatch", "skipped the all_reduce"),
    "skipped_identical_call": ("mismatch", "hides the position"),
    "sleeps": ("missing_rank", "never issued all_reduce #4"),
    "sleeps_in_grid": ("missing_rank", "never issued all_reduce #1"),
    "holds_gil": ("missing_rank", "never issued all_reduce #4"),
    "stopped": ("missing_rank", "never issued all_reduce #4"),
    "arrives_after_timeout": ("missing_rank", "had timed out"),
    "killed": ("rank_died", "SIGKILL"),
    "raises": ("rank_died", "ValueError: bad sample in shard 7"),
    "group_order": ("deadlock", "another order"),
    "uneven_ddp_then_barrier": ("mismatch", "issued barrier"),
    "uneven_ddp_then_exit": ("missing_rank", "join()"),
}


def words_of(report):
    return " ".join(str(report).split())


# The native hook meets the culprit at both places; the Python one shares the analysis.
@pytest.mark.parametrize(("hook", "culprit"), [("native", 0), ("native", 2), ("python", 2)])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_gets_its_kind_and_culprit(run_ranks, fault, culprit):
    kind, words = FAULTS[fault]

    report = run_ranks(f"faults/{fault}.py", culprit).report()

    assert (report.verdict.kind, report.verdict.culprits) == (kind, (culprit,)), report
    assert words in words_of(report)
    assert any(f"{fault}.py:" in line for line in report.to_dict()["verdict"]["evidence"]), report
    assert all(set(finding.culprits) <= {culprit} for finding in report.findings), report


@pytest.mark.parametrize("fault", ["recv_cycle", "send_cycle"])
def test_a_cycle_of_messages_is_a_deadlock_without_a_culprit(run_ranks, fault):
    report = run_ranks(f"faults/{fault}.py").report()

    order = (0, 3, 2, 1, 0) if fault == "recv_cycle" else (0, 1, 2, 3, 0)
    assert (report.verdict.kind, report.verdict.culprits) == ("deadlock", ()), report
    assert " -> ".join(f"rank {rank}" for rank in order) in report.verdict.summary


def test_ranks_that_wait_in_new_group_are_not_accused(run_ranks):
    report = run_ranks("faults/skipped_new_group.py", 2).report()

    assert report.verdict.kind != "healthy"
    assert set(report.verdict.culprits) <= {2}, report
