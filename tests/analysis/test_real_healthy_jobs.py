import pytest


@pytest.mark.parametrize(
    "job",
    ["every_op", "newer_ops", "async_any_order", "ddp_join", "rejected_call", "reinitialised"],
)
def test_allowed_differences_raise_no_alarm(run_ranks, job):
    outcome = run_ranks(f"healthy/{job}.py")

    assert outcome.codes == [0, 0, 0, 0], outcome.outputs
    assert outcome.report().verdict.kind == "healthy", outcome.report()


def losses(outcome):
    assert outcome.codes == [0, 0], outcome.outputs
    return [
        [line for line in text.splitlines() if line.startswith("loss")] for text in outcome.outputs
    ]


@pytest.mark.parametrize("parallelism", ["ddp", "fsdp2", "tensor_parallel", "pipeline"])
def test_training_is_healthy_and_bit_identical(launcher, tmp_path, parallelism):
    def train(name, **settings):
        return launcher.run("healthy/train.py", tmp_path / name, parallelism, ranks=2, env=settings)

    untraced = train("untraced", PYTRACER_DISABLE=1)
    assert not untraced.directory.exists()
    assert len(losses(untraced)[0]) == 3

    counts = set()
    for hook in ("native", "python"):
        traced = train(hook, PYTRACER_HOOK=hook)
        assert losses(traced) == losses(untraced)
        assert traced.report().verdict.kind == "healthy", traced.report()
        counts.add(len(traced.calls(0)))
    assert len(counts) == 1 and counts.pop() >= 3
