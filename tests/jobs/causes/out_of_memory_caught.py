"""A rank runs out of memory, catches that and goes on to the next batch."""

# expect {"culprits": [1], "step": 5, "says": "exception"}

import torch
import torch.distributed as dist

from training import ddp, loader, train_step


def check_memory(x):
    if x.isnan().any():
        raise torch.OutOfMemoryError("out of memory")


model, optimizer = ddp()
for x in loader(odd_one=5):
    try:
        check_memory(x)
        train_step(model, optimizer, x)
    except torch.OutOfMemoryError:  # cause
        optimizer.zero_grad()
dist.barrier()
