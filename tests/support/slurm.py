"""A real Slurm cluster of private nodes."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support.environments import need_program
from support.networks import switched_nodes
from support.processes import run, started, wait_until

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=node0(192.0.2.1)
SlurmUser=root
AuthInfo=socket={directory}/munge
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/controller.pid
SlurmdPidFile={directory}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=100
SlurmdParameters=config_overrides
NodeName=node[0-{last}] NodeAddr=192.0.2.[1-{count}] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@dataclass
class Cluster:
    login: list  # runs a command on the login node
    env: dict

    def ask(self, *command):
        return run([*self.login, *command], self.env).stdout


@contextlib.contextmanager
def slurm_cluster(count=2):
    need_program("slurmctld", "slurmctld", "slurmd", "slurm-client", "munge")
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nodes = stack.enter_context(switched_nodes(count))
        configuration = _CONFIGURATION.format(directory=directory, count=count, last=count - 1)
        (directory / "slurm.conf").write_text(configuration)
        # The nodes have no cgroups. This plugin, unlike the default, needs none until it is used.
        (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        env = {
            "SLURM_CONF": directory / "slurm.conf",
            "MASTER_ADDR": nodes[0].address,
            "GLOO_SOCKET_IFNAME": "link0",
        }
        stack.enter_context(started([*nodes[0].boot, *_munged(directory)], env))
        wait_until((directory / "munge").exists, "munged")
        stack.enter_context(started([*nodes[0].boot, "slurmctld", "-D"], env))
        for node in nodes:
            stack.enter_context(started([*node.boot, "slurmd", "-D"], env))
        cluster = Cluster(nodes[0].boot, env)
        wait_until(lambda: cluster.ask("sinfo", "-h", "-o%D %T") == f"{count} idle\n", "the nodes")
        yield cluster


def _munged(directory):
    key = directory / "key"
    key.write_bytes(os.urandom(64))
    key.chmod(0o600)
    files = [f"--{name}-file={directory}/{name}" for name in ("key", "pid", "seed")]
    return ["munged", "--foreground", "--force", f"--socket={directory}/munge", *files]
