"""One rank broadcasts where the others reduce."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    dist.broadcast(torch.ones(1024), src=1)
else:
    dist.all_reduce(torch.ones(1024))
dist.barrier()
