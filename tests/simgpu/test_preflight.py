"""`doctor --cluster` with real NCCL, on the simulated GPU."""

import pytest

from support.hangs import flat
from support.networks import on_loopback_only
from support.processes import PYTRACER, run

pytestmark = pytest.mark.simgpu


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        ("", 0, "ok within nodes an all_reduce over nccl works"),
        ("link 2 1", 1, "Leave it out: CUDA_VISIBLE_DEVICES=0,1,3."),
    ],
)
def test_a_sick_card_is_found_by_trying_pairs(simulator, fault, code, said):
    options = "--cluster", "--python", simulator.python, "--deadline", 25 if fault else 100
    env = {**simulator.env, "SIMGPU_DEVICES": 4, "SIMGPU_WAIT": "sleep", "SIMGPU_FAULT": fault}

    done = run(on_loopback_only([*PYTRACER, "doctor", *options]), env)

    print(done.stdout, done.stderr)
    assert done.returncode == code and said in flat(done.stdout)
