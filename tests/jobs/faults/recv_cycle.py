"""Every rank receives before it sends."""

import torch
import torch.distributed as dist

from rank_setup import RANK, WORLD_SIZE, at_fault, init

init()
at_fault()
dist.recv(torch.empty(8), src=(RANK - 1) % WORLD_SIZE)
dist.send(torch.ones(8), dst=(RANK + 1) % WORLD_SIZE)
dist.barrier()
