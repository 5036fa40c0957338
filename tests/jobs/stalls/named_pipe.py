"""A rank reads a file that never delivers."""

import os

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    os.mkfifo(shard := os.environ["SCRATCH"] + "/shard.bin")
    os.read(os.open(shard, os.O_RDWR), 1)  # here
dist.barrier()
