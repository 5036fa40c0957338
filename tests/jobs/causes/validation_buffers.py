"""Rank 0 validates through the DDP wrapper, which broadcasts the buffers."""

# expect {"culprits": [0], "step": 4, "says": "model.module"}

import torch
import torch.distributed as dist

from training import ddp, ones, train_step

module = torch.nn.Linear(16, 16)
module.register_buffer("running_mean", torch.zeros(16))
model, optimizer = ddp(module)
for _ in range(2):
    for x in torch.randn(4, 4, 16):
        train_step(model, optimizer, x)
    if dist.get_rank() == 0:  # cause
        with torch.no_grad():
            print([model(ones(16)).shape for _ in range(3)])
dist.barrier()
