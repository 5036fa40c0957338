"""One rank reduces a smaller tensor."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
dist.all_reduce(torch.ones(512 if AT_FAULT else 1024))
dist.barrier()
