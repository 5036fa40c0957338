"""Experts of one size under FSDP. In step 3 the rank at fault routes to another expert.

The second argument is the API: fully_shard or FullyShardedDataParallel.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

from rank_setup import AT_FAULT, RANK, WORLD_SIZE, finish, init


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(12, 12) for _ in range(3))
        self.head = nn.Linear(12, 1, bias=False)

    def forward(self, tokens, route):
        return self.head(self.experts[route](self.experts[0](tokens)))


def fully_shard(model):
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (WORLD_SIZE,))
    for module in (*model.experts, model):
        fully_shard(module, mesh=mesh)
    return model


def flatten(model):
    from torch.distributed.fsdp import FullyShardedDataParallel, wrap

    policy = wrap.CustomPolicy(lambda module: module in model.experts)
    return FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"))


init(healthy_calls=0)
torch.manual_seed(0)
model = (fully_shard if sys.argv[2] == "fully_shard" else flatten)(Mixture())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(RANK)
for step in range(1, 4):
    loss = model(torch.randn(4, 12), route=2 if AT_FAULT and step == 3 else 1).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item()!r}")
dist.all_reduce(torch.ones(1))
finish()
