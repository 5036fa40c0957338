"""One rank saves a checkpoint for a long time."""

import os

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
state = [torch.ones(100) for _ in range(2000)]
while AT_FAULT:
    torch.save(state, os.environ["SCRATCH"] + "/model.pt")  # here
dist.barrier()
