"""A worker of a process pool is stopped."""

import os
import signal
from concurrent.futures import ProcessPoolExecutor

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def convert(shard):
    if shard == 3:
        os.kill(os.getpid(), signal.SIGSTOP)  # here


init()
if AT_FAULT:
    with ProcessPoolExecutor(3) as pool:
        list(pool.map(convert, range(6)))
dist.barrier()
