"""A mixture of experts on real DeepSpeed ZeRO-3, in which one rank picks another expert."""

import re

import pytest

from support import frameworks
from support.networks import on_loopback_only
from support.processes import run
from support.stacks import PATIENCE
from support.warm_start import warm_launcher

pytestmark = pytest.mark.slow
HUNG = [-9, -9, -9]


@pytest.fixture(scope="module")
def warm(native_hook):
    python = frameworks.deepspeed() / "python"
    with warm_launcher(python, "deepspeed", env={"DS_ACCELERATOR": "cpu"}) as launcher:
        yield launcher


@pytest.fixture
def train(warm, tmp_path_factory):
    def run_job(*options, **env):
        directory = tmp_path_factory.mktemp("traces")
        job = "stacks/forked_experts.py"
        return warm.run(job, directory, *options, ranks=3, env=env, hang_seconds=4)

    return run_job


def losses(outcome, rank):
    return re.findall(r"step \d loss (.*)", outcome.outputs[rank])


def assert_blames_the_routing(report, rank):
    verdict = report.verdict
    assert (verdict.kind, verdict.culprits) == ("mismatch", (rank,)), report
    rows = {row[0]: row[-1] for row in verdict.table}
    assert "moe.experts.2.0.weight" in rows[f"rank {rank}"], report
    assert "MoE block (moe) a ZeRO-3 leaf module" in verdict.next_steps[0]
    assert "from step 3 on as suspect" in verdict.next_steps[-1]
    assert all(set(finding.culprits) <= {rank} for finding in report.findings), report


@pytest.mark.parametrize(("hook", "rank"), [("native", 1), ("python", 0)])
def test_equal_experts_are_told_apart_a_step_before_the_hang(train, hook, rank):
    outcome = train(f"--odd-rank={rank}", PYTRACER_HOOK=hook)

    report = outcome.report()
    assert outcome.codes == HUNG
    assert len(losses(outcome, 2)) == 3
    assert_blames_the_routing(report, rank)
    usual, odd = report.verdict.table
    assert (usual[1:3], usual[-1]) == (odd[1:3], "moe.experts.1.0.weight")
    assert any("The job hung at" in finding.summary for finding in report.findings), report


@pytest.mark.parametrize("options", ["--unequal", "--prefetch", "--unequal --prefetch"])
def test_unequal_experts_and_prefetch(train, options):
    outcome = train(*options.split())

    assert 0 not in outcome.codes
    assert_blames_the_routing(outcome.report(), 1)


@pytest.mark.parametrize(
    "options", ["--fix", "--fix --unequal --prefetch", "--odd-rank=-1 --prefetch"]
)
def test_the_fixed_job_and_equal_routing_are_healthy(train, options):
    outcome = train(*options.split())

    assert outcome.codes == [0, 0, 0], outcome.outputs
    assert outcome.report().verdict.kind == "healthy"
    assert len(losses(outcome, 0)) == 5


def test_the_demo(native_hook, tmp_path):
    demo = [frameworks.deepspeed() / "python", "-m", "pytracer", "demo", "experts"]

    done = run(on_loopback_only([*demo, "--dir", tmp_path]), timeout=PATIENCE)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "Rank 1 gathered moe.experts.2.0.weight" in done.stdout
