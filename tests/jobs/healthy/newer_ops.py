"""Calls that gloo has only in later versions of torch."""

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

from rank_setup import RANK, WORLD_SIZE, finish, init

init(healthy_calls=0)
n = WORLD_SIZE
dist.all_gather_into_tensor(torch.empty(3 * n), torch.ones(3))
dist.reduce_scatter_tensor(torch.empty(2), torch.ones(2 * n))
dist.reduce_scatter(torch.empty(5), [torch.ones(5) for _ in range(n)])
assert functional.all_reduce(torch.ones(7), "sum", dist.group.WORLD).sum() == 7 * n
with dist._coalescing_manager():
    dist.all_reduce(torch.ones(1))
    dist.all_reduce(torch.ones(2))
dist.all_reduce(torch.eye(3).to_sparse())
ring = [
    dist.P2POp(dist.irecv, torch.empty(4), (RANK - 1) % n),
    dist.P2POp(dist.isend, torch.ones(4), (RANK + 1) % n),
]
for work in dist.batch_isend_irecv(ring):
    work.wait()
with torch._subclasses.FakeTensorMode():
    dist.all_reduce(torch.ones(99))
finish()
