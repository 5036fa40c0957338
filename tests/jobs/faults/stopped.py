"""One rank is stopped."""

import os
import signal

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    os.kill(os.getpid(), signal.SIGSTOP)
dist.all_reduce(torch.ones(1024))
dist.barrier()
