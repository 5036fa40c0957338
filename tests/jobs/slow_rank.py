"""DDP training in which the rank at fault loads its data slowly."""

import time

import torch
import torch.distributed as dist

import rank_setup

rank_setup.init(healthy_calls=0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(20):
    time.sleep(0.1 if rank_setup.AT_FAULT else 0.02)
    loss = model(torch.ones(8, 64)).sum()
    loss.backward()
    optimizer.step()
    dist.all_reduce(loss.detach())
rank_setup.finish()
