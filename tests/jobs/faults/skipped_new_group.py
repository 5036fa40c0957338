"""One rank does not take part in making a group."""

import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if not AT_FAULT:
    dist.new_group()
dist.barrier()
