"""Random training loops with one planted fork. No other statement may ever be named."""

import random

import pytest

import pytracer
from pytracer.trace.vocabulary import Landmark, Op
from support.scripted import scripted_job

HARMLESS = [
    ["if step % 3 == 0:", "    note = step"],
    ["if rank == 0:", "    note = 0"],
    ["if rank == 0:", "    for other in batches(2):", "        note = other"],
    ["if rank == 0:", "    broadcast()", "else:", "    broadcast()"],
    ["try:", "    note = int(step)", "except ValueError:", "    note = 0"],
    ["if step % 4 == 0:", "    all_gather()"],
    ["for part in range(2):", "    reduce()"],
]
PLANTED = [
    ["if is_odd(step):  # cause", "    continue"],
    ["if is_odd(step):  # cause", "    break"],
    ["if is_odd(step):  # cause", "    return"],
    ["if is_odd(step):  # cause", "    barrier()"],
    ["if not is_odd(step):  # cause", "    barrier()"],
    ["try:", "    raise_if_odd(step)", "except OSError:  # cause", "    continue"],
    ["for part in range(1 + is_odd(step)):  # cause", "    scatter()"],
]


def random_program(rng):
    blocks = [["forward()"], ["backward()"], ["optimizer_step()"]]
    for block in rng.sample(HARMLESS, rng.randrange(4)):
        blocks.insert(rng.randrange(len(blocks) + 1), block)
    blocks.insert(rng.randrange(blocks.index(["backward()"]) + 1), rng.choice(PLANTED))
    body = [f"        {line}" for block in blocks for line in block]
    head = ["def train():", "    for step in batches(9):"]
    return "\n".join([*head, *body, "for epoch in range(2):", "    train()", "    gather()"])


def test_the_planted_fork_is_named_or_none_is(tmp_path):
    named = 0
    for seed in range(120):
        rng = random.Random(seed)
        program, odd, step = random_program(rng), rng.randrange(3), rng.randrange(2, 9)
        line = program[: program.index("# cause")].count("\n") + 1

        report = pytracer.analyze(scripted_job(tmp_path / str(seed), program, odd, step))

        cause = report.verdict.cause
        assert not any(finding.internal_error for finding in report.findings), report
        assert cause is None or (cause.line, cause.step) == (line, step), f"{program}\n{report}"
        named += cause is not None
    assert named >= 108


def test_a_slower_step_is_traced_to_the_part_that_grew(tmp_path):
    program = "for step in batches(9):\n    forward()\n    backward()\n    optimizer_step()"
    good = scripted_job(tmp_path / "good", program)
    slow = scripted_job(tmp_path / "slow", f"\n{program}", slow=(Op.LANDMARK, Landmark.BATCH))

    said = " ".join(str(pytracer.analyze(slow, baseline=good)).split())

    assert "1 thing changed: train.py" in said
    assert "A step takes 195 ms, against 5 ms in the baseline" in said
    assert "190 ms of the rise lie between the end of the optimizer's step (train.py:5" in said
    assert "getting a batch (train.py:2" in said


@pytest.mark.parametrize("extra", [False, True])
def test_a_skipped_call_and_an_extra_one_are_told_apart(tmp_path, extra):
    test = "is_odd(step)" if extra else "not is_odd(step)"
    program = f"for step in batches(9):\n  backward()\n  if {test}:\n    barrier()"

    report = pytracer.analyze(scripted_job(tmp_path, program, odd=1, odd_step=4))

    assert ("made an extra barrier" if extra else "rank 1 skipped barrier") in str(report)
