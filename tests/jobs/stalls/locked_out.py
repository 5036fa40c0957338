"""All ranks need one lock, and the one that has it sleeps. Nobody is in a collective."""

import fcntl
import os
import time

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
with open(os.environ["SCRATCH"] + "/cache.lock", "w") as lock:
    if AT_FAULT:
        fcntl.lockf(lock, fcntl.LOCK_EX)
    dist.barrier()
    if AT_FAULT:
        time.sleep(600)  # here
    fcntl.lockf(lock, fcntl.LOCK_EX)
