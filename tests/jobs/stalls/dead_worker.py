"""A worker of a multiprocessing pool is killed, and the pool waits for its result for ever."""

import multiprocessing
import os
import signal

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def convert(shard):
    if shard == 3:
        os.kill(os.getpid(), signal.SIGKILL)


init()
if AT_FAULT:
    with multiprocessing.Pool(2) as pool:
        pool.map(convert, range(6))  # here
dist.barrier()
