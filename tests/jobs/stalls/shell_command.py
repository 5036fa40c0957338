"""A rank waits for a shell command, which leaves no frame of subprocess."""

import os

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    os.system("sleep 600")  # here
dist.barrier()
