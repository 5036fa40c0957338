"""Each rank reads its own clock to see whether the time is up."""

# expect {"culprits": [1], "step": 6, "says": "depends on the clock"}
import time

import torch.distributed as dist

from training import RANK, ddp, loader, train_step

model, optimizer = ddp()
deadline = time.monotonic() + 3600
for index, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    deadline -= 3600 * ((RANK, index) == (1, 6))  # its clock gets there first
    if time.monotonic() > deadline:  # cause
        break
dist.destroy_process_group()
