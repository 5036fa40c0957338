"""One node holds an old copy of metrics.py, from before the accuracy was reduced."""

# expect {"culprits": [2], "step": 4, "place": "metrics.py:4"}
import importlib
import os
import sys
from pathlib import Path

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

OLD = "import torch.distributed as d\ndef report(loss, accuracy):\n    d.all_reduce(loss)\n"
checkout = Path(os.environ["SCRATCH"], f"node{RANK}")
checkout.mkdir()
(checkout / "metrics.py").write_text(OLD + "    d.all_reduce(accuracy)\n" * (RANK != 2))
os.utime(checkout / "metrics.py", (0, 0))
sys.path.insert(0, str(checkout))
metrics = importlib.import_module("metrics")

model, optimizer = ddp()
for _ in range(2):
    for x in loader(4):
        train_step(model, optimizer, x)
    metrics.report(ones(), ones())
    dist.barrier()
