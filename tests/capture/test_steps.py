import gc
import sys
from types import SimpleNamespace

import pytest

import pytracer
from pytracer.capture.integrations.optimizer_steps import Rounds
from pytracer.trace.trace import step_marks
from pytracer.trace.vocabulary import Op
from support.processes import JOBS, run


class Optimizer(SimpleNamespace):
    def __init__(self):
        super().__init__(param_groups=[{"params": []}, {"params": [object()]}])


def ends(rounds, optimizers):
    return [rounds.steps_ended_by(optimizer) for optimizer in optimizers]


@pytest.mark.parametrize("style", ["one optimizer", "two optimizers", "explicit"])
def test_steps_are_numbered_as_the_loop_counts_them(launcher, tmp_path, style):
    outcome = launcher.run("training_steps.py", tmp_path, "-1", style, ranks=2)

    assert outcome.codes == [0, 0], outcome.outputs
    assert [call["step"] for call in outcome.calls(1)] == [1, 2, 3, 4, 5]
    process = pytracer.load(tmp_path).ranks[1]
    calls = process.calls()
    assert calls["seq"][step_marks(calls)].tolist() == [1, 2, 3, 4, 5]
    spans = calls.take(calls["op"] == Op.SPAN)
    assert [process.label(id_) for id_ in spans["label"].tolist()] == ["forward and backward"] * 5
    assert (spans["done_ns"] > spans["issued_ns"]).all()


def test_a_step_ends_with_the_last_of_several_optimizers():
    inner, wrapper = Optimizer(), Optimizer()
    assert ends(Rounds(), [inner, wrapper] * 3) == [1, 0, 0, 1, 0, 1]


def test_an_optimizer_that_steps_once_per_shard_counts_once():
    rounds, optimizer, shards, ended = Rounds(), Optimizer(), [object(), object(), object()], []
    for shard in shards * 3:
        optimizer.param_groups[1]["params"] = [shard]
        ended += ends(rounds, [optimizer])
    assert ended == [1, 0, 0, 0, 0, 1, 0, 0, 1]


def test_an_optimizer_that_steps_only_now_and_then_loses_no_step():
    critic, generator = Optimizer(), Optimizer()
    assert sum(ends(Rounds(), [critic, critic, critic, generator] * 4)) in (11, 12)


def test_counting_goes_on_when_the_optimizer_is_replaced():
    rounds = Rounds()
    assert ends(rounds, [Optimizer()] * 3) == [1, 1, 1]
    gc.collect()
    assert ends(rounds, [Optimizer()] * 3) == [1, 1, 1]


def test_step_and_span_do_nothing_in_a_process_that_is_not_traced(tmp_path):
    program = "import pytracer\nwith pytracer.span('a'): pytracer.step()\nprint('ran')"
    result = run([sys.executable, "-c", program], cwd=tmp_path)
    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("ran\n", "", [])


def test_torch_compile_makes_the_same_graphs_and_result_when_traced(tmp_path):
    plain, traced = (
        run([sys.executable, JOBS / "compiled_steps.py", mode], {"TRACES": tmp_path})
        for mode in ("plain", "traced")
    )
    assert (plain.returncode, traced.returncode) == (0, 0), traced.stderr
    assert traced.stdout == plain.stdout
    assert list(pytracer.load(tmp_path).ranks) == [0]
