"""`pytracer snapshot`, on jobs that were started without pytracer."""

import contextlib
import os
import shlex
import subprocess
import sys

import pytest

import pytracer
from support.hangs import flat, marked_line
from support.processes import JOBS, PYTRACER, TORCHRUN, free_port, run, started, wait_until
from support.slurm import slurm_cluster

# Its own process ids, so that a snapshot without PIDs finds only what the test started.
_ALONE = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]


def snapshot(directory, *pids, prefix=()):
    result = run([*prefix, *PYTRACER, "snapshot", "--dir", directory, *pids])
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return flat(result.stdout)


@contextlib.contextmanager
def ranks_by_hand(script, scratch, *arguments, size):
    with contextlib.ExitStack() as stack:
        shared = {"WORLD_SIZE": size, "SCRATCH": scratch, "PYTHONPATH": JOBS, "MASTER_PORT": 1}
        command = [sys.executable, JOBS / script, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        yield [
            stack.enter_context(started(command, {**shared, "RANK": rank}, **pipes))
            for rank in range(size)
        ]


def test_snapshots_of_two_nodes_are_read_together_and_leave_the_job_unharmed(tmp_path):
    script, traces = "stalls/until_told.py", tmp_path / "traces"

    with ranks_by_hand(script, tmp_path, 1, 1, size=2) as (waiting, stalled):
        wait_until(lambda: len(list(tmp_path.glob("at-fault-*"))) == 2, "the stall")
        assert "INCONCLUSIVE" in snapshot(traces, waiting.pid)
        snapshot(traces, stalled.pid)
        stalled.communicate("\n", timeout=60)

        assert waiting.communicate(timeout=60)[0] == "the sum is 3\n"
    verdict = pytracer.analyze(traces).verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (1,))
    assert marked_line(script) in verdict.summary


def _snapshot_when_ready(job, ready, traces, env=None):
    """Finds the job by itself."""
    script = f'"$@" >/dev/null 2>&1 & until {ready}; do sleep 0.2; done; sleep 3'
    look = f"{sys.executable} -m pytracer snapshot --dir {traces}"
    result = run([*_ALONE, "sh", "-c", f"{script}; {look}", "sh", *job], env)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return pytracer.analyze(traces).verdict


@pytest.mark.slow
def test_it_finds_torchrun_its_ranks_and_their_workers(tmp_path):
    script = "stalls/data_loader.py"
    job = [*TORCHRUN, f"--master-port={free_port()}", "--nproc-per-node=3", JOBS / script, 2]
    env = {"SCRATCH": tmp_path, "PYTHONPATH": JOBS}

    verdict = _snapshot_when_ready(job, f"[ -e {tmp_path}/at-fault-2 ]", tmp_path / "traces", env)

    assert (verdict.kind, verdict.culprits) == ("host_stall", (2,))
    assert "its worker" in verdict.summary and marked_line(script) in verdict.summary


@pytest.mark.slow
def test_it_finds_a_launcher_that_waits_for_another_node(tmp_path):
    port = free_port()
    job = [*TORCHRUN, f"--master-port={port}", "--nnodes=2", "--nproc-per-node=2", "train.py"]
    listens = f"grep -qi ':{port:04x} ' /proc/net/tcp /proc/net/tcp6"

    verdict = _snapshot_when_ready(job, listens, tmp_path / "traces")

    assert (verdict.kind, verdict.culprits) == ("rendezvous", (2, 3))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a pid namespace")
def test_a_node_without_a_job_gets_one_line(tmp_path):
    result = run([*_ALONE, *PYTRACER, "snapshot"], cwd=tmp_path)

    assert result.returncode == 2 and not list(tmp_path.iterdir())
    assert result.stderr.startswith("pytracer: found no launcher or rank")


def test_a_process_that_does_not_exist_gets_one_line(tmp_path):
    result = run([*PYTRACER, "snapshot", 2**22 + 1], cwd=tmp_path)

    assert (result.returncode, result.stderr) == (
        2,
        f"pytracer: there is no process {2**22 + 1} on this node\n",
    )


@pytest.mark.slow
def test_one_srun_takes_the_snapshots_of_every_node(tmp_path):
    job = [*TORCHRUN[:3], "--nnodes=2", "--nproc-per-node=2", "--master-addr=192.0.2.1"]
    task = f"exec {shlex.join(job)} --node-rank=$SLURM_NODEID {JOBS}/faults/sleeps.py 3"
    look = [
        "--overlap",
        "--nodes=2",
        "--ntasks-per-node=1",
        *PYTRACER,
        "snapshot",
        "--dir",
        tmp_path / "shots",
    ]

    with slurm_cluster() as cluster:
        env = {**cluster.env, "SCRATCH": tmp_path, "PYTHONPATH": JOBS}
        with started([*cluster.login, "srun", "--nodes=2", "sh", "-c", task], env):
            wait_until(lambda: len(list(tmp_path.glob("at-fault-*"))) == 4, "the stall")
            job_id = cluster.ask("squeue", "-h", "-o%i").strip()
            print(cluster.ask("srun", f"--jobid={job_id}", *look))

    verdict = pytracer.analyze(tmp_path / "shots").verdict
    assert (verdict.kind, verdict.culprits) == ("host_stall", (3,))
    assert "Ranks 0-2 wait in all_reduce" in verdict.summary
