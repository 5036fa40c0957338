"""The CUDA build of torch and the real NCCL, on the simulated GPU."""

import itertools
import os

import pytest

from support.accelerator_jobs import ACTIVATIONS, check_scenario
from support.accelerator_scenarios import SCENARIOS

pytestmark = pytest.mark.simgpu


def cases():
    """Each scenario takes one way of switching pytracer on. The slow suite has the other two."""
    usual = itertools.cycle(["run", "preload", "run", "import"])
    for scenario, own in zip(SCENARIOS, usual, strict=False):
        for activation in ACTIVATIONS:
            marks = () if activation == own else pytest.mark.slow
            yield pytest.param(
                scenario, activation, id=f"{scenario.name}-{activation}", marks=marks
            )


@pytest.mark.parametrize(("scenario", "activation"), list(cases()))
def test_the_verdict_is_right_live_and_afterwards(simulator, tmp_path, scenario, activation):
    if scenario.variant == "static_nccl" and os.environ.get("SIMGPU_TORCH", "") >= "2.15":
        pytest.skip("the backend of torch 2.15 keeps no pg_status")
    print(check_scenario(simulator, scenario, tmp_path, activation, {"PYTRACER_STALL_AFTER": 3}))
