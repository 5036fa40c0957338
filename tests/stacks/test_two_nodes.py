"""Two nodes with their own network, host name and shared memory, and one link between them."""

import contextlib
import sys

import pytest

import pytracer
from support.networks import linked_nodes
from support.stacks import (
    PATIENCE,
    STACK_JOBS,
    assert_healthy,
    await_report,
    await_step,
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


def test_a_cut_link_is_a_stuck_collective_and_no_rank_is_accused(tmp_path):
    with linked_nodes() as nodes, job_on(nodes, tmp_path, steps=10**9) as jobs:
        await_step(jobs[0], tmp_path, 3)
        nodes[1].ip("link", "set", "link0", "down")
        report = await_report(jobs[0], tmp_path, lambda report: report.exit_code == 1)

    assert (report.verdict.kind, report.verdict.culprits) == ("stuck_collective", ()), report
    assert "link" in " ".join(report.verdict.next_steps)
