"""A metric is reduced for each validation batch, and one rank has one more."""

# expect {"culprits": [1], "step": 3}

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

model, optimizer = ddp()
for x in loader(3):
    train_step(model, optimizer, x)
validation = [ones(4)] * (5 if RANK == 1 else 4)
for correct in validation:  # cause
    dist.all_reduce(correct)
dist.barrier()
