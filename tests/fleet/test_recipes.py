"""The recipes of docs/fleet.md, read from there."""

import os
import re
import sys

import pytest
import yaml

from pytracer.demo.scenarios.sick_card import install_stand_ins
from pytracer.demo.stage import Stage
from support.environments import CHECKOUT
from support.hangs import forked, running
from support.processes import JOBS, run, wait_until
from support.slurm import slurm_cluster

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
PATH = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"


def recipe(language):
    manual = (CHECKOUT / "docs/fleet.md").read_text()
    (found,) = re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)
    return found


def test_slurm_starts_the_job_again_without_its_sick_node(tmp_path):
    install_stand_ins(Stage(tmp_path, print))
    (tmp_path / "job.sh").write_text(recipe("bash"))
    env = {"PATH": f"{tmp_path}:{PATH}", "LD_LIBRARY_PATH": tmp_path, "PYTRACER_STALL_AFTER": 3}
    job = "sbatch", "job.sh", sys.executable, JOBS / "stacks/on_a_sick_node.py"

    with slurm_cluster(3) as cluster:
        run([*cluster.login, *job], {**cluster.env, **env}, cwd=tmp_path)
        wait_until(lambda: not cluster.ask("squeue", "-h"), "the job's end", timeout=400)
        ended = cluster.ask("scontrol", "show", "job", "1")

    output = (tmp_path / "slurm-1.out").read_text()
    assert "DEVICE FAULT: rank 1" in output, output
    assert sorted(re.findall("trained on (.*)", output)) == ["node0", "node2"], output
    assert all(word in ended for word in ("JobState=COMPLETED", "Restarts=1", "ExcNodeList=node1"))


def test_slurm_does_not_start_a_job_with_a_bug_again(tmp_path):
    (tmp_path / "job.sh").write_text(recipe("bash"))
    job = "sbatch", "job.sh", sys.executable, "-c", "raise ValueError"

    with slurm_cluster() as cluster:
        run([*cluster.login, *job], {**cluster.env, "PATH": PATH}, cwd=tmp_path)
        wait_until(lambda: not cluster.ask("squeue", "-h"), "the job's end")
        ended = cluster.ask("scontrol", "show", "job", "1")

    assert "JobState=FAILED" in ended and "Restarts=0" in ended


def test_the_settings_for_kubernetes_leave_the_verdict_as_the_termination_message(tmp_path):
    message = tmp_path / "termination-log"
    (container,) = yaml.safe_load(recipe("yaml").replace("/dev/termination-log", str(message)))[
        "containers"
    ]
    env = {own["name"]: own["value"] for own in container["env"]}
    env |= {"PYTRACER_UPLOAD": "", "SCRATCH": tmp_path}  # the store has its own tests

    with running(forked("0,1,2", "stalls/silent_mismatch.py", 1), tmp_path / "t", env=env) as job:
        assert job.finish() == 124

    assert re.match("Rank 1 ", message.read_text())
