"""One rank reduces a larger tensor. gloo aborts an innocent rank."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
dist.all_reduce(torch.ones(2048 if AT_FAULT else 1024))
dist.barrier()
