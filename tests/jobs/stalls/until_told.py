"""For each line of input, one rank keeps the others waiting until the line arrives."""

import sys

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, RANK, at_fault, init

init()
at_fault()
for _ in range(int(sys.argv[2])):
    if AT_FAULT:
        sys.stdin.readline()  # here
    dist.all_reduce(total := torch.tensor(RANK + 1))
if RANK == 0:
    print(f"the sum is {total.item()}")
dist.destroy_process_group()
