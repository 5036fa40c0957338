"""ZeRO-3 under DeepSpeed's own launcher: on one node, and on two through pdsh."""

import os

import pytest

from support import frameworks
from support.environments import need_program
from support.networks import linked_nodes, write_ssh_stand_in
from support.stacks import (
    STACK_JOBS,
    assert_healthy,
    assert_stall_is_named,
    results,
    settings_for,
    traced,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native_hook")]
ON_CPU = {"DS_ACCELERATOR": "cpu"}


def deepspeed(*options):
    return [frameworks.deepspeed() / "deepspeed", *options, STACK_JOBS / "zero.py"]


@pytest.fixture(scope="module")
def untraced():
    losses_and_weights = results(deepspeed("--num_accelerators=2"), ON_CPU)
    assert len(losses_and_weights) == 10
    return losses_and_weights


def test_on_one_node(untraced, tmp_path):
    command = deepspeed("--num_accelerators=2")

    assert results(traced(command, tmp_path / "good"), ON_CPU) == untraced
    assert_healthy(tmp_path / "good")
    assert_stall_is_named(traced(command, tmp_path / "bad"), tmp_path / "bad", ON_CPU)


def test_the_settings_reach_other_nodes_through_deepspeed_env(untraced, tmp_path):
    def export(*settings):
        lines = ["DS_ACCELERATOR=cpu", "GLOO_SOCKET_IFNAME=link0", *settings]
        (tmp_path / ".deepspeed_env").write_text("".join(f"{line}\n" for line in lines))

    need_program("pdsh", "pdsh")
    (tmp_path / "hosts").write_text("node0 slots=1\nnode1 slots=1\n")
    env = {**ON_CPU, "HOME": tmp_path, "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    with linked_nodes() as nodes:
        write_ssh_stand_in(tmp_path / "ssh", nodes)
        command = deepspeed(f"--hostfile={tmp_path}/hosts", f"--master_addr={nodes[0].address}")
        export(*settings_for(tmp_path / "good"))
        assert results(command, env) == untraced
        export(*settings_for(tmp_path / "bad"), "PYTRACER_STALL_AFTER=5", "STALLING_RANK=1")
        report = assert_stall_is_named(command, tmp_path / "bad", env)

    assert_healthy(tmp_path / "good")
    assert "node1" in str(report)
