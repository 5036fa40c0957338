"""One rank skips a call and goes on to the barrier."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if not AT_FAULT:
    dist.all_reduce(torch.ones(1024))
dist.barrier()
