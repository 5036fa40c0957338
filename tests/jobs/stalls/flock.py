"""A rank waits for a file lock that another holds while it waits in a barrier."""

import fcntl
import os

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
with open(os.environ["SCRATCH"] + "/cache.lock", "w") as lock:
    if dist.get_rank() == 0:
        fcntl.flock(lock, fcntl.LOCK_EX)
    dist.barrier()
    if AT_FAULT:
        fcntl.flock(lock, fcntl.LOCK_EX)  # here
    dist.barrier()
