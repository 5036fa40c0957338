"""One rank sleeps in host code."""

import time

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    time.sleep(600)
dist.all_reduce(torch.ones(1024))
dist.barrier()
