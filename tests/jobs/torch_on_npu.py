"""The real torch_npu on the stand-in CANN, making each kind of call."""

import os

if os.environ.get("ACTIVATE_BY_IMPORT"):
    import pytracer.auto  # noqa: F401

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

from library_binding import RANK, WORLD_SIZE


def empty(count=8):
    return torch.empty(count, device="npu")


def all_reduces(times, count=8):
    for _ in range(times):
        dist.all_reduce(empty(count))


def healthy():
    all_reduces(2)
    dist.broadcast(empty(3), 1)
    dist.all_gather_into_tensor(empty(2 * WORLD_SIZE), empty(2))
    dist.reduce_scatter_tensor(empty(4), empty(4 * WORLD_SIZE))
    dist.all_to_all_single(empty(WORLD_SIZE), empty(WORLD_SIZE))
    pair = dist.new_group([1, 2])
    if RANK:
        dist.all_reduce(empty(6), group=pair)
        (dist.send if RANK == 1 else dist.recv)(empty(5), 3 - RANK)
    ring = ((dist.isend, (RANK + 1) % WORLD_SIZE), (dist.irecv, (RANK - 1) % WORLD_SIZE))
    for work in dist.batch_isend_irecv([dist.P2POp(op, empty(7), peer) for op, peer in ring]):
        work.wait()
    dist.barrier()


torch.npu.set_device(RANK)
store = f"file://{os.environ['STAND_IN_DIR']}/store"
dist.init_process_group("hccl", store, rank=RANK, world_size=WORLD_SIZE)
healthy()
torch.npu.synchronize()
dist.destroy_process_group()
