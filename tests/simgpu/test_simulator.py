"""The simulated GPU itself, and what needs it besides the scenarios."""

import sys
import tarfile

import pytest

import pytracer
from support.accelerator_jobs import check_scenario
from support.accelerator_scenarios import SCENARIOS, Scenario
from support.environments import CHECKOUT
from support.hangs import flat
from support.logs import analyze_text
from support.processes import run

pytestmark = pytest.mark.simgpu
BY_NAME = {scenario.name: scenario for scenario in SCENARIOS}


def test_the_simulator_does_what_cuda_documents(simulator, tmp_path):
    visible = {"CUDA_VISIBLE_DEVICES": "6,GPU-a4,1,0,9,3"}

    with simulator.start(tmp_path, "selftest", activation=None, env=visible) as job:
        job.finish()

    assert job.output() == ""


def test_a_hung_replay_is_aborted_and_its_physical_card_is_named_last(simulator, tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "7,6,5,4", "PYTRACER_ABORT_AFTER": 6}

    with simulator.start(tmp_path, "replay_hung_kernel", env=env) as job:
        job.wait_for(job.has_ended, lambda: "it was never aborted")

    assert job.process.returncode == 124
    last_words = flat(job.output().rpartition("pytracer: ")[2])
    assert "STUCK COLLECTIVE: rank 2" in last_words
    assert "Rank 2 runs on GPU 5 of" in last_words and "PCI 0000:e5:00.0" in last_words


def test_the_log_of_a_watchdogs_abort_gives_the_stuck_call(simulator, tmp_path):
    scenario = BY_NAME["hung_kernel-watchdog"]

    with simulator.start(
        tmp_path, scenario.job, activation=None, env=scenario.env, torchrun=True
    ) as job:
        job.wait_for(job.has_ended, lambda: "no watchdog ended it")

    script = "+ torchrun --nproc-per-node 4 train.py\n"  # nothing else gives the size of the world
    verdict = analyze_text(tmp_path, script + job.output()).verdict
    said = (verdict.kind, verdict.culprits, verdict.suspects, verdict.seq)
    if "[TC]" in job.output():  # torch 2.15 logs no position
        assert said == ("inconclusive", (), (), None) and "timed out" in verdict.summary
    else:
        assert said == ("stuck_collective", (), (), 11), verdict


def test_timed_marks_give_durations_and_the_same_verdict(simulator, tmp_path):
    check_scenario(
        simulator, BY_NAME["dead_link"], tmp_path, "preload", {"PYTRACER_DEVICE_TIMING": 1}
    )

    rows = pytracer.load(tmp_path / "traces").collectives.to_pylist()
    assert all(r["device_began_ns"] <= r["device_ended_ns"] for r in rows if r["seq"] < 10)


@pytest.mark.parametrize(
    "checks",
    [
        ("direct_calls", "global_capture", "blocked_in_item"),
        pytest.param((), marks=pytest.mark.slow),
    ],
    ids=["some", "whole"],
)
def test_gpu_check_passes_on_the_simulator(tmp_path, checks):
    command = [CHECKOUT / "tools/gpu-check", "--simgpu", "--seconds", 1500, *checks]

    result = run(command, {"PYTHON": sys.executable, "OUT": tmp_path}, timeout=1600)

    assert result.returncode == 0, result.stdout + result.stderr
    with tarfile.open(tmp_path / "jobs.tar.gz") as kept:
        assert "jobs/direct_calls/1/job.log" in kept.getnames()
        assert any(name.endswith(".arrow") for name in kept.getnames())


def test_a_rank_that_is_seconds_late_for_the_first_call_is_never_accused(simulator, tmp_path):
    report = check_scenario(simulator, Scenario("late_start"), tmp_path)

    assert report.verdict.kind == "healthy"
