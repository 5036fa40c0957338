"""One DDP job under each launcher: the same losses as untraced, and a stalled rank is named."""

import sys

import pytest

import pytracer
from support import frameworks
from support.environments import need_program
from support.processes import PYTRACER, run
from support.stacks import (
    STACK_JOBS,
    assert_healthy,
    assert_stall_is_named,
    results,
    settings_for,
    torchrun,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
DDP = STACK_JOBS / "ddp.py"


def test_spawn(untraced, tmp_path):
    command = [sys.executable, STACK_JOBS / "spawned.py"]

    assert results(traced(command, tmp_path / "good")) == untraced
    assert_healthy(tmp_path / "good")
    assert_stall_is_named(traced(command, tmp_path / "bad"), tmp_path / "bad")


def test_torchrun_that_may_restart(untraced, tmp_path):
    command = torchrun(sys.executable, "--max-restarts=1", DDP)

    assert results(traced(command, tmp_path)) == untraced
    assert_healthy(tmp_path)


def test_the_cause_of_an_elastic_restart_outlives_the_restart(untraced, tmp_path):
    command = torchrun(sys.executable, "--max-restarts=1", STACK_JOBS / "restarted.py")

    assert set(results(traced(command, tmp_path))) == set(untraced)

    report = pytracer.analyze(tmp_path)
    assert (report.verdict.kind, report.verdict.culprits) == ("rank_died", (1,)), report
    assert "the file server went away" in " ".join(str(report).split())
    second_attempt = pytracer.load(tmp_path).others[0]
    assert second_attempt in str(report)
    assert run([*PYTRACER, "analyze", tmp_path, "--run", second_attempt]).returncode == 0


def test_mpirun(untraced, tmp_path):
    need_program("mpirun", "openmpi-bin")
    on_loopback = ("--mca", "oob_tcp_if_include", "lo")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", *on_loopback, "-n", 2]
    exports = [word for setting in settings_for(tmp_path / "bad") for word in ("-x", setting)]

    assert results([*mpirun, *traced([sys.executable, DDP], tmp_path / "good")]) == untraced
    assert_healthy(tmp_path / "good")
    assert_stall_is_named([*mpirun, *exports, sys.executable, DDP], tmp_path / "bad")


def test_ray_actors(untraced, offline_ray, tmp_path):
    driver = [frameworks.ray() / "python", STACK_JOBS / "ray_actors.py"]
    through_runtime_env = [*driver, *settings_for(tmp_path / "bad")]

    assert results(traced(driver, tmp_path / "good"), offline_ray) == untraced
    assert_healthy(tmp_path / "good")
    assert_stall_is_named(through_runtime_env, tmp_path / "bad", offline_ray)
