"""A size that differs at one line is no fork, whatever else the ranks did apart."""

# expect {"culprits": [1], "step": null, "says": "pad the tensor"}

import torch.distributed as dist

from training import RANK, ddp, loader, ones, train_step

model, optimizer = ddp()
for step, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    if RANK == 1:
        print(sum(1 for _ in loader(2)))
    dist.all_reduce(ones(3 if (RANK, step) == (1, 5) else 4))
