"""One rank names another root."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
dist.broadcast(torch.ones(1024), src=3 if AT_FAULT else 1)
dist.barrier()
