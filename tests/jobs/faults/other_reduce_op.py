"""One rank takes the maximum where the others sum. gloo says nothing."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
dist.all_reduce(torch.ones(1024), op=dist.ReduceOp.MAX if AT_FAULT else dist.ReduceOp.SUM)
dist.barrier()
