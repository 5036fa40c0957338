import sys

import pytest

import pytracer
from support.processes import PYTRACER, run
from support.slurm import slurm_cluster
from support.stacks import (
    PATIENCE,
    STACK_JOBS,
    assert_healthy,
    assert_names_the_stall,
    await_stall,
    results,
    running,
    settings_for,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
SRUN = ["srun", "--nodes=2"]
DDP = [sys.executable, STACK_JOBS / "ddp.py"]


@pytest.fixture
def cluster():
    with slurm_cluster() as made:
        yield made


@pytest.mark.parametrize("where", ["under srun", "around srun"])
def test_run_on_two_nodes(cluster, untraced, where, tmp_path):
    inside = where == "under srun"
    command = [*SRUN, *traced(DDP, tmp_path)] if inside else traced([*SRUN, *DDP], tmp_path)

    assert results([*cluster.login, *command], cluster.env) == untraced

    assert_healthy(tmp_path)
    headers = [process.header for process in pytracer.load(tmp_path).ranks.values()]
    assert [(header.host, header.run) for header in headers] == [("node0", "1"), ("node1", "1")]


def test_a_stall_is_named_live_and_after_scancel(cluster, tmp_path):
    command = [*cluster.login, *SRUN, f"--export=ALL,{','.join(settings_for(tmp_path))}", *DDP]

    with running(command, {**cluster.env, "STALLING_RANK": 1}) as job:
        assert_names_the_stall(await_stall(job, tmp_path), 1)
        cluster.ask("scancel", "1")
        job.wait(PATIENCE)

    assert_names_the_stall(pytracer.analyze(tmp_path), 1)


def test_doctor_finds_its_peers_from_slurm(cluster):
    doctor = ["env", "-u", "MASTER_ADDR", *PYTRACER, "doctor", "--cluster"]
    hosts = 'echo "192.0.2.1 node0" >/dev/shm/hosts && mount --bind /dev/shm/hosts /etc/hosts'

    done = run(
        [*cluster.login, *SRUN, "sh", "-c", f'{hosts} && exec "$@"', "sh", *doctor], cluster.env
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "an all_reduce over 2 ranks works" in done.stdout
