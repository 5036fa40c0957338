"""One rank receives a broadcast into a larger buffer. gloo says nothing."""

import sys

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, WORLD_SIZE, at_fault, init

init()
at_fault()
root = (int(sys.argv[1]) + 1) % WORLD_SIZE
dist.broadcast(torch.ones(2048 if AT_FAULT else 1024), src=root)
dist.barrier()
