"""One DDP rank runs out of data a step early, and exits."""

import torch

from rank_setup import AT_FAULT, at_fault, init

init()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
for step in range(3 if AT_FAULT else 4):
    model(torch.ones(2, 8)).sum().backward()
    if step == 2:
        at_fault()
