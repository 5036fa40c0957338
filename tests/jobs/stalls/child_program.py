"""A rank waits for a program that it ran."""

import subprocess

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    subprocess.run(["sleep", "600"])  # here
dist.barrier()
