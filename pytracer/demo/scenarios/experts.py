"""Under DeepSpeed ZeRO-3, one rank routes its tokens to another expert.

The experts have one size, so in step 3 the ranks gather different parameters with the same op,
size, dtype and line of code. That step is silently wrong, and the next one hangs.
Run experts.py with --fix to see the cure.
"""

from __future__ import annotations

from pytracer.demo.stage import Node, Stage

KIND = "mismatch"
NEEDS = ("torch", "deepspeed")


def play(stage: Stage) -> None:
    node = Node(stage.torchrun("experts.py", ranks=3), {"DS_ACCELERATOR": "cpu"})
    stage.run(node, stall_after=15, abort_after=20)
