"""One shard of the data is two batches short."""

# expect {"culprits": [1], "step": 11, "says": "model.join()"}

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

model, optimizer = ddp()
for x in loader(10 if RANK == 1 else 12):  # cause
    train_step(model, optimizer, x)
dist.all_reduce(ones(2))
