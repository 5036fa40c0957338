"""Gradients are accumulated up to a budget of tokens, without no_sync."""

# expect {"culprits": [1], "step": 5, "says": "no_sync"}

import torch
import torch.distributed as dist

from training import DEVICE, RANK, ddp

model, optimizer = ddp()
for step in range(1, 9):
    tokens = 0
    while tokens < 512:  # cause
        x = torch.randn(100 if (RANK, step) == (1, 5) else 128, 16, device=DEVICE)
        model(x).square().mean().backward()
        tokens += len(x)
    optimizer.step()
    optimizer.zero_grad()
dist.barrier()
