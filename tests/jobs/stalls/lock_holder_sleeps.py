"""One rank sleeps while it holds a lock that the others need."""

import os
import time

import torch.distributed as dist
from filelock import FileLock

from rank_setup import AT_FAULT, init

init()
lock = FileLock(os.environ["SCRATCH"] + "/cache.lock")
if AT_FAULT:
    lock.acquire()
dist.barrier()
if AT_FAULT:
    time.sleep(600)  # here
elif dist.get_rank() != 0:
    lock.acquire()
dist.barrier()
