"""One rank reaches a collective only after the others have given up."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
group = dist.new_group()
dist.barrier(group)
if AT_FAULT:
    time.sleep(4)
options = dist.AllreduceOptions()
options.timeout = timedelta(seconds=1)
group.allreduce([torch.ones(1024)], options).wait()
