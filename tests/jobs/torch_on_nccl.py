"""torch.distributed on the stand-in NCCL: torch_on_nccl.py SCENARIO [RANK AT FAULT]"""

import signal
import sys

import torch
import torch.distributed as dist

from library_binding import RANK, WORLD_SIZE
from rank_setup import at_fault
from stand_in_backend import grouped, init, nccl

AT_FAULT = sys.argv[2:3] == [str(RANK)]


def all_reduces(times, count=8):
    for _ in range(times):
        dist.all_reduce(torch.ones(count))


def healthy():
    all_reduces(1)
    dist.broadcast(torch.ones(3), 1)
    dist.group.WORLD.allreduce_coalesced([torch.ones(2), torch.ones(5)])
    dist.all_to_all_single(torch.ones(WORLD_SIZE), torch.ones(WORLD_SIZE))
    with grouped():
        dist.isend(torch.ones(4), (RANK + 1) % WORLD_SIZE)
        dist.irecv(torch.ones(4), (RANK - 1) % WORLD_SIZE)
    pair = dist.new_group([1, 2])
    if RANK:
        dist.all_reduce(torch.ones(6), group=pair)


def size_mismatch():
    all_reduces(3)
    all_reduces(1, 16 if AT_FAULT else 8)
    all_reduces(20)


def stuck_kernel():
    all_reduces(3)
    if AT_FAULT:
        nccl.kernel(-1)
    all_reduces(20)


def never_enters():
    if AT_FAULT:
        signal.pause()
    all_reduces(1)


init()
if sys.argv[2:]:
    at_fault()
globals()[sys.argv[1]]()
nccl.synchronize()
dist.destroy_process_group()
