"""Two nodes with their own network, host name and shared memory, and one link between them."""

import contextlib
import os
import shlex
import sys

import pytest

import pytracer
from support.environments import need_program
from support.networks import linked_nodes, write_ssh_stand_in
from support.stacks import (
    PATIENCE,
    STACK_JOBS,
    assert_healthy,
    assert_stall_is_named,
    await_report,
    await_step,
    results,
    running,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]


@contextlib.contextmanager
def job_on(nodes, directory, steps):
    with contextlib.ExitStack() as stack:
        jobs = []
        for index, node in enumerate(nodes):
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=192.0.2.1"]
            command = [*torchrun, "--nnodes=2", f"--node-rank={index}", STACK_JOBS / "ddp.py"]
            env = {"GLOO_SOCKET_IFNAME": "link0", "STEPS": steps}
            jobs.append(
                stack.enter_context(running([*node.boot, *traced(command, directory)], env))
            )
        yield jobs


def test_two_run_commands_make_one_healthy_run(tmp_path):
    with linked_nodes() as nodes, job_on(nodes, tmp_path, steps=4) as jobs:
        assert [job.wait(PATIENCE) for job in jobs] == [0, 0]

    assert_healthy(tmp_path)
    hosts = [process.header.host for process in pytracer.load(tmp_path).ranks.values()]
    assert hosts == ["node0", "node1"]


def test_run_in_the_remote_command_of_pdsh(tmp_path):
    def pdsh(directory, *settings):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=192.0.2.1"]
        job = [*torchrun, "--nnodes=2", "--node-rank=%n", STACK_JOBS / "ddp.py"]
        remote = ["env", "GLOO_SOCKET_IFNAME=link0", *settings, *traced(job, directory)]
        return ["pdsh", "-S", "-R", "ssh", "-w", "node[0-1]", shlex.join(map(str, remote))]

    need_program("pdsh", "pdsh")
    env, good, bad = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}, tmp_path / "a", tmp_path / "b"

    with linked_nodes() as nodes:
        write_ssh_stand_in(tmp_path / "ssh", nodes)
        assert len(results(pdsh(good), env)) == 8
        assert_stall_is_named(pdsh(bad, "STALLING_RANK=1", "PYTRACER_STALL_AFTER=5"), bad, env)

    assert_healthy(good)


def test_a_cut_link_is_a_stuck_collective_and_no_rank_is_accused(tmp_path):
    with linked_nodes() as nodes, job_on(nodes, tmp_path, steps=10**9) as jobs:
        await_step(jobs[0], tmp_path, 3)
        nodes[1].ip("link", "set", "link0", "down")
        report = await_report(jobs[0], tmp_path, lambda report: report.exit_code == 1)

    assert (report.verdict.kind, report.verdict.culprits) == ("stuck_collective", ()), report
    assert "link" in " ".join(report.verdict.next_steps)
