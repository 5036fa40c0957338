"""Trains a little under the parallelism named by the argument, and prints exact losses."""

import sys

import torch
import torch.distributed as dist
from torch import nn

from rank_setup import RANK, WORLD_SIZE, finish, init


def ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def fsdp2(model):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (WORLD_SIZE,))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def tensor_parallel(model):
    from torch.distributed.tensor import parallel

    mesh = dist.device_mesh.init_device_mesh("cpu", (WORLD_SIZE,))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    return parallel.parallelize_module(model, mesh, plan)


def train_whole(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print("loss", loss.item().hex())


def train_pipeline(model):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    part = model[:2] if RANK == 0 else model[2:]
    stage = PipelineStage(part, RANK, WORLD_SIZE, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    for _ in range(3):
        if RANK == 0:
            schedule.step(torch.randn(4, 8))
        else:
            schedule.step(target=torch.randn(4, 8))
        optimizer.step()
        print("loss", sum(p.sum() for p in part.parameters()).item().hex())


init(healthy_calls=0)
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))
if sys.argv[1] == "pipeline":
    train_pipeline(layers)
else:
    if sys.argv[1] != "tensor_parallel":
        torch.manual_seed(RANK)
    train_whole(globals()[sys.argv[1]](layers))
finish()
