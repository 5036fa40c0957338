"""One rank is killed, as by the out-of-memory killer."""

import os
import signal

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    os.kill(os.getpid(), signal.SIGKILL)
dist.all_reduce(torch.ones(1024))
dist.barrier()
