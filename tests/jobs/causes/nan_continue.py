"""A rank skips a batch whose loss is not finite. It shows when the epoch ends."""

# expect {"culprits": [1], "step": 7, "says": "one batch ahead of rank 0 since step 7"}

import torch
import torch.distributed as dist

from training import DEVICE, ddp, loader, ones


def train_one_epoch(model, optimizer, batches):
    for x in batches:
        loss = model(x.to(DEVICE)).square().mean()
        if not torch.isfinite(x).all():  # cause
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    dist.all_reduce(ones())


model, optimizer = ddp()
for _ in range(2):
    train_one_epoch(model, optimizer, loader(odd_one=7))
