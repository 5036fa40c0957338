"""One rank of a 2x2 grid sleeps, so one rank waits for it only through another."""

import time

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, RANK, at_fault, init

init()
rows = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
columns = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
at_fault()
if AT_FAULT:
    time.sleep(600)
dist.all_reduce(torch.ones(1024), group=rows[RANK // 2])
dist.all_reduce(torch.ones(1024), group=columns[RANK % 2])
dist.barrier()
