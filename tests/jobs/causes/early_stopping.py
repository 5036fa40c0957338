"""Each rank stops early by its own validation loss."""

# expect {"culprits": [1], "step": 6}

import torch.distributed as dist

from training import RANK, ddp, loader, train_step

model, optimizer = ddp()
best, bad_epochs = 9.0, 0
for epoch in range(8):
    for x in loader(2):
        train_step(model, optimizer, x)
    score = 1.0 if RANK == 1 else 1 / (epoch + 1)
    if score < best:
        best, bad_epochs = score, 0
    else:
        bad_epochs += 1
    if bad_epochs >= 2:  # cause
        break
dist.barrier()
