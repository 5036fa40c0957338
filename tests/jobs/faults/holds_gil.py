"""One rank sleeps in native code without giving up the GIL."""

import ctypes

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, at_fault, init

init()
at_fault()
if AT_FAULT:
    ctypes.PyDLL(None).sleep(600)
dist.all_reduce(torch.ones(1024))
dist.barrier()
