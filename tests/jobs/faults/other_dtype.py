"""One rank reduces integers where the others reduce floats. gloo says nothing."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
dist.all_reduce(torch.ones(1024, dtype=torch.int32 if AT_FAULT else torch.float32))
dist.barrier()
