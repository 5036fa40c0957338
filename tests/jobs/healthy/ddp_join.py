"""DDP with uneven inputs, made right by join()."""

import torch

from rank_setup import RANK, finish, init

init()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
with model.join():
    for _ in range(2 + RANK):
        model(torch.ones(2, 8)).sum().backward()
finish()
