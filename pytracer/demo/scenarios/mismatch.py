"""Four ranks train with DDP, and one of them gathers a tensor of another size.

Rank 2's shard is five samples short. gloo aborts, and says nothing of which call was wrong.
"""

from __future__ import annotations

from pytracer.demo.stage import Node, Stage

KIND = "mismatch"
NEEDS = ("torch",)


def play(stage: Stage) -> None:
    stage.run(Node(stage.torchrun("train.py", ranks=4)), stall_after=30, abort_after=30)
