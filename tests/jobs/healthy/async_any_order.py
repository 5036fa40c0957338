"""Async calls on two groups, issued in a different order on each rank."""

import time

import torch
import torch.distributed as dist

from rank_setup import RANK, finish, init

init()
groups = [dist.new_group(), dist.new_group()]
works = [
    dist.all_reduce(torch.ones(8), group=g, async_op=True) for g in groups[:: 1 if RANK % 2 else -1]
]
if RANK == 1:
    time.sleep(1.5)  # a long wait that ends
for work in works:
    work.wait()
dist.barrier()
finish()
