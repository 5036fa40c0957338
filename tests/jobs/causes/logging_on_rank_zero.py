"""A logging helper reduces the loss, and is called on rank 0 only."""

# expect {"culprits": [0], "step": 5, "says": "depends on the rank"}

import torch.distributed as dist

from training import ddp, loader, ones, train_step


def log_mean(value):
    dist.all_reduce(value)
    print(value)


model, optimizer = ddp()
is_logger = dist.get_rank() == 0
for step, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    if is_logger and step % 5 == 0:  # cause
        log_mean(ones())
