"""Only a rank whose own loss has improved joins the gather of the results."""

# expect {"culprits": [1], "step": 8, "says": "rank 1 skipped all_gather"}

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

model, optimizer = ddp()
best = 5.0
for epoch in range(3):
    for x in loader(4):
        train_step(model, optimizer, x)
    loss = [4.0, 4.5 if RANK == 1 else 3.0, 2.0][epoch]
    improved = loss < best
    if improved:  # cause
        best = loss
        dist.all_gather([ones(2) for _ in range(3)], ones(2))
dist.barrier()
