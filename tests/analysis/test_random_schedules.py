"""Plants one fault in a random multi-group schedule, plays it out, and checks the verdict."""

import pytest

from pytracer.trace.vocabulary import Dtype, Op, ReduceOp
from support.schedules import OPS, Grid, Schedule
from support.synthetic import report_of

SEEDS = range(40)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_fault_is_found_where_none_was_planted(seed):
    assert Schedule(seed).verdict().kind == "healthy"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_running_job_is_not_accused_at_any_instant(seed):
    schedule = Schedule(seed)
    halts = {r: schedule.random.randrange(len(steps)) for r, steps in enumerate(schedule.programs)}

    ranks, _ = schedule.play(halts)

    assert report_of(ranks).verdict.kind == "healthy"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wrong_argument_is_found_at_its_position(seed):
    schedule = Schedule(seed)
    rank, index = schedule.pick(lambda step: step.op in OPS and step.op != Op.BARRIER)
    step = schedule.programs[rank][index]
    changes = [{"count": 1000}, {"dtype": Dtype.INT32}]
    if step.op in (Op.ALL_REDUCE, Op.REDUCE_SCATTER):
        changes.append({"reduce_op": ReduceOp.MAX})
    if step.op == Op.BROADCAST:
        changes.append({"peer": (dict(step.fields)["peer"] + 1) % 3})
    schedule.change(rank, index, **schedule.random.choice(changes))
    earlier = schedule.programs[rank][: index + 1]
    position = sum(s.group == step.group and s.op.is_collective for s in earlier)

    verdict = schedule.verdict()

    assert (verdict.kind, verdict.culprits) == ("mismatch", (rank,))
    assert (verdict.group.name, verdict.seq) == (step.group, position)


@pytest.mark.parametrize("seed", SEEDS)
def test_wrong_splits_are_found(seed):
    schedule = Schedule(seed)
    rank, index = schedule.pick(lambda step: step.op == Op.ALL_TO_ALL)
    splits = dict(schedule.programs[rank][index].fields)["splits"]
    half = len(splits) // 2
    schedule.change(rank, index, splits=(*splits[:half], *(count + 1 for count in splits[half:])))

    verdict = schedule.verdict()

    assert (verdict.kind, verdict.culprits) == ("mismatch", (rank,))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["missing_rank", "rank_died"])
def test_a_rank_that_stops_is_found_through_any_chain_of_waits(seed, kind):
    schedule = Schedule(seed)
    rank, index = schedule.pick()

    verdict = schedule.verdict({rank: index}, dies=rank if kind == "rank_died" else None)

    assert (verdict.kind, verdict.culprits) == (kind, (rank,))


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("fault", ["skip", "swap"])
def test_a_skipped_or_reordered_call_never_blames_another_rank(seed, fault):
    schedule = Schedule(seed)
    rank, index = schedule.pick(
        lambda step: step.fields and step.op in OPS and step.op != Op.BARRIER
    )
    program = schedule.programs[rank]
    if fault == "skip":
        del program[index]
    else:
        program[index], program[index + 1] = program[index + 1], program[index]

    verdict = schedule.verdict()

    _, finished = schedule.play()
    harmless = fault == "swap" and len(finished) == schedule.size
    assert verdict.kind in ("mismatch", "deadlock") or (harmless and verdict.kind == "healthy")
    assert verdict.culprits in ((rank,), ())


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("fault", ["skip", "repeat", "swap"])
@pytest.mark.parametrize("shape", [Schedule, Grid])
def test_no_fault_in_any_call_of_any_shape_of_job_blames_another_rank(shape, fault, seed):
    schedule = shape(seed)
    rank, index = schedule.pick()
    program = schedule.programs[rank]
    if fault == "skip":
        del program[index]
    elif fault == "repeat":
        program.insert(index, program[index])
    else:
        program[index - 1], program[index] = program[index], program[index - 1]

    verdict = schedule.verdict()

    if fault == "repeat" and verdict.kind == "missing_rank":  # its culprits are the absent
        assert "extra" in " ".join(verdict.evidence)
    else:
        assert verdict.culprits in ((rank,), ())
        assert verdict.kind != "healthy" or fault == "swap"
