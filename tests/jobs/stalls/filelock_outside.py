"""A rank polls for a lock, given as an argument, that a process outside the job holds."""

import sys

import torch.distributed as dist
from filelock import FileLock

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    FileLock(sys.argv[2]).acquire()  # here
dist.barrier()
