"""One rank raises."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    raise ValueError("bad sample in shard 7")
dist.all_reduce(torch.ones(1024))
dist.barrier()
