"""A helper returns early for a batch with no valid sample."""

# expect {"culprits": [1], "step": 4}

import torch.distributed as dist

from training import ddp, loader, ones, train_step


def step(model, optimizer, x):
    valid = x[~x.isnan().any(dim=1)]
    if len(valid) == 0:  # cause
        return None
    train_step(model, optimizer, valid)
    return len(valid)


model, optimizer = ddp()
for index, x in enumerate(loader(odd_one=4)):
    seen = step(model, optimizer, x)
    if index % 5 == 0:
        print(seen)
dist.all_reduce(ones(3))
