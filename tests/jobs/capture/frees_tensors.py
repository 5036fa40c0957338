"""Fails if a tensor's memory outlives the call that used it."""

import time

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

from rank_setup import RANK, init


def assert_freed(communicate):
    tensor = torch.ones(1024)
    storage = StorageWeakRef(tensor.untyped_storage())
    communicate(tensor)
    del tensor
    deadline = time.monotonic() + 30
    while not storage.expired():  # gloo's own thread lets go a moment later
        assert time.monotonic() < deadline
        time.sleep(0.01)


init(healthy_calls=0)
assert_freed(dist.all_reduce)
assert_freed(lambda tensor: dist.all_reduce(tensor, async_op=True).get_future().wait())
assert_freed(lambda tensor: dist.all_reduce(tensor, async_op=True))
assert_freed(lambda tensor: dist.send(tensor, 1) if RANK == 0 else dist.recv(tensor, 0))
