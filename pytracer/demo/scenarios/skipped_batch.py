"""Four ranks train with DDP, and one of them skips a batch whose loss is not finite.

Every call goes on matching until the epoch ends, 23 steps later and in another place.
"""

from __future__ import annotations

from pytracer.demo.stage import Node, Stage

KIND = "mismatch"
NEEDS = ("torch",)


def play(stage: Stage) -> None:
    stage.run(Node(stage.torchrun("finetune.py", ranks=4)), stall_after=30, abort_after=30)
