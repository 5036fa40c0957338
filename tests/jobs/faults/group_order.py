"""One rank enters two groups in the opposite order."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
first, second = dist.new_group(), dist.new_group()
at_fault()
if AT_FAULT:
    dist.all_reduce(torch.ones(1024), group=second)
    dist.all_reduce(torch.ones(1024), group=first)
else:
    dist.all_reduce(torch.ones(1024), group=first)
    dist.all_reduce(torch.ones(1024), group=second)
dist.barrier()
