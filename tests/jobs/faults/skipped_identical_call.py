"""One rank skips one of five identical calls, which mixes up the steps."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
for step in range(5):
    if not (AT_FAULT and step == 1):
        dist.all_reduce(torch.ones(1024))
dist.barrier()
