"""A two-node job stops after torchrun's banner. The same job worked yesterday.

Two launchers on this machine play the nodes. In the new set-up, node 1 gets another port.
"""

from __future__ import annotations

from pytracer.demo.stage import Node, Stage

KIND = "rendezvous"
NEEDS = ("torch",)


def play(stage: Stage) -> None:
    def node(number: int, port: int, **environment: str) -> Node:
        options = "--nnodes=2", f"--node-rank={number}"
        return Node(stage.torchrun("hello.py", 1, *options, port=port), environment)

    port = stage.free_port()
    stage.run_baseline(node(0, port), node(1, port))
    stage.show("")
    changed = {"NCCL_SOCKET_IFNAME": "eth1"}
    stage.run(node(0, port, **changed), node(1, stage.closed_port(), **changed))
