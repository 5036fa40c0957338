"""Real bugs of training loops, as real ranks: the line to change, and the step."""

import pytest

from pytracer.common.installation import library_path
from support.causes import BUGS, TORCH, framework_launcher, report_on, torch_launcher
from support.hangs import flat
from support.simgpu import simulated_platform
from support.warm_start import warm_launcher

IN_TORCH = [name for name, bug in BUGS.items() if not bug.needs]
QUICK = ("nan_continue", "out_of_memory_caught", "barrier_on_rank_zero", "vision_tower")
QUICK += ("slips_after_harmless_detours", "two_ways_to_skip", "stale_code", "uneven_shards")
ON_THE_GPU = ("nan_continue", "logging_on_rank_zero", "vision_tower")


def cases(names, usual):
    return [pytest.param(name, marks=() if name in usual else pytest.mark.slow) for name in names]


def check(report, bug):
    verdict = report.verdict
    assert list(verdict.culprits) == bug.culprits, report
    assert bug.grade(verdict) == "right", report
    assert bug.step in (None, verdict.step), report
    assert bug.says in flat(report), report
    assert len(verdict.next_steps) <= 3, report
    assert "expert" not in flat(report) and ("pad " in flat(report)) == ("pad" in bug.says), report


@pytest.fixture(scope="module")
def gloo(native_hook):
    with torch_launcher() as launcher:
        yield launcher


@pytest.fixture(scope="module")
def frameworks(native_hook):
    with framework_launcher() as launcher:
        yield launcher


@pytest.fixture(scope="module")
def gpu():
    platform = simulated_platform()
    preloaded = f"{platform.env['LD_PRELOAD']} {library_path()}"
    env = {**platform.env, "LD_PRELOAD": preloaded, "PYTRACER_PYTHON": platform.python}
    with warm_launcher(platform.python, TORCH, env={**env, "ACCELERATOR": "simgpu"}) as launcher:
        yield launcher


@pytest.mark.parametrize("name", cases(IN_TORCH, QUICK))
def test_the_line_is_named_on_gloo(gloo, tmp_path, name):
    check(report_on(gloo, BUGS[name], tmp_path), BUGS[name])


@pytest.mark.simgpu
@pytest.mark.parametrize("name", cases(IN_TORCH, ON_THE_GPU))
def test_the_line_is_named_on_the_simulated_gpu(gpu, tmp_path, name):
    check(report_on(gpu, BUGS[name], tmp_path), BUGS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BUGS if name not in IN_TORCH])
def test_the_line_is_named_inside_frameworks(frameworks, tmp_path, name):
    check(report_on(frameworks, BUGS[name], tmp_path), BUGS[name])


def test_without_source_the_step_is_still_found(gloo, tmp_path):
    settings = {"PYTRACER_SOURCE": 0, "PYTRACER_HOOK": "python"}

    report = report_on(gloo, BUGS["nan_continue"], tmp_path, settings)

    assert (report.verdict.cause, report.verdict.step) == (None, 7), report
    assert not any(b"isfinite" in path.read_bytes() for path in tmp_path.glob("*.arrow"))
