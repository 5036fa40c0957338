"""One rank sees the file that asks the job to stop a step before the others."""

# expect {"culprits": [1], "step": 3, "says": "depends on a file"}
import os
import sys
from pathlib import Path

import torch.distributed as dist

from training import RANK, ddp, loader, train_step

model, optimizer = ddp()
stop = Path(os.environ["SCRATCH"], f"as-node-{RANK}-sees-it")
for index, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    if (RANK, index) == (1, 3):
        stop.touch()
    if stop.exists():  # cause
        dist.barrier()
        sys.exit(0)
