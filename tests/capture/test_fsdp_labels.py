import pytest

import pytracer
from pytracer.trace.vocabulary import Op

pytestmark = pytest.mark.parametrize("api", ["fully_shard", "FullyShardedDataParallel"])


def labels(directory, rank):
    process = pytracer.load(directory).ranks[rank]
    calls = process.calls()
    rows = [calls.row(index) for index in range(len(calls))]
    return [(row.op, process.label(row.label)) for row in rows if row.op.is_collective]


def test_gathers_and_reductions_carry_their_parameters_and_other_calls_do_not(
    launcher, tmp_path, api
):
    outcome = launcher.run("fsdp_experts.py", tmp_path, "nobody", api, ranks=2)

    assert outcome.codes == [0, 0], outcome.outputs
    assert outcome.report().verdict.kind == "healthy"
    seen = labels(tmp_path, 0)
    for op in (Op.ALL_GATHER, Op.REDUCE_SCATTER):
        assert {text for issued, text in seen if issued == op and text} == {
            "head.weight",
            "experts.0.{bias,weight}",
            "experts.1.{bias,weight}",
        }
    assert seen[-1] == (Op.ALL_REDUCE, "")


def test_a_rank_that_silently_gathers_another_expert_is_named(launcher, tmp_path, api):
    outcome = launcher.run("fsdp_experts.py", tmp_path, 1, api, ranks=3)

    verdict = outcome.report().verdict
    assert outcome.codes == [0, 0, 0], outcome.outputs
    assert (verdict.kind, verdict.culprits) == ("mismatch", (1,))
    assert [row[-1] for row in verdict.table] == [
        "experts.1.{bias,weight}",
        "experts.2.{bias,weight}",
    ]
    assert "FSDP" in verdict.next_steps[0]
