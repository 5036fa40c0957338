"""Rank 0 evaluates alone and broadcasts from its own line, which is legal. Rank 1 skips a batch."""

# expect {"culprits": [1], "step": 9}

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

model, optimizer = ddp()
for epoch in range(2):
    if RANK == 0:
        dist.broadcast(ones(), src=0)
    else:
        dist.broadcast(ones() * 0, src=0)
    for x in loader(6, odd_one=3 * epoch):
        if x.isnan().any():  # cause
            continue
        train_step(model, optimizer, x)
    if RANK == 0:
        print(sum(1 for _ in loader(5)))
    dist.barrier()
