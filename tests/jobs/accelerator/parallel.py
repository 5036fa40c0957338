"""DDP, FSDP2, tensor and pipeline groups, batched messages and coalesced calls, on four ranks."""

import torch
import torch.distributed as dist
from torch import nn

from accelerator.devices import DEVICE, RANK, WORLD
from accelerator.loops import BAD_STEP, STEPS, hang, load_batch


def steps(culprit, fault):
    for step in range(STEPS):
        if culprit == RANK and step == BAD_STEP:
            fault()
        yield step


def layers():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))).to(DEVICE.name)


def fit(model, culprit, fault, copies=True):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch, losses = torch.randn(8, 256) + RANK, []
    resident = batch.to(DEVICE.name)
    for _ in steps(culprit, fault):
        optimizer.zero_grad()
        loss = model(batch.to(DEVICE.name) if copies else resident).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def ddp(culprit=None, fault=None):
    return fit(nn.parallel.DistributedDataParallel(layers(), bucket_cap_mb=0.4), culprit, fault)


def ddp_hung_kernel():
    """The copy of the batch makes rank 2 wait for its device before it issues the step's calls."""
    ddp(2, hang)


def fsdp(culprit=None, fault=None):
    from torch.distributed.fsdp import fully_shard

    model = layers()
    for layer in model:
        fully_shard(layer)
    fit(fully_shard(model), culprit, fault, copies=False)


def fsdp_hung_kernel():
    fsdp(2, hang)


def grid(culprit=None, fault=None):
    """Two stages of two tensor-parallel ranks, so that a fault reaches the rest only by detours."""
    tensor_group, _ = dist.new_subgroups(2)
    pipeline, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    forward, backward = (dist.send, dist.recv) if RANK < 2 else (dist.recv, dist.send)
    for _ in steps(culprit, fault):
        activations = DEVICE.ones(64)
        for pass_on in (forward, backward):
            if pass_on is dist.send:
                dist.all_reduce(activations, group=tensor_group)
            pass_on(activations, RANK ^ 2, group=pipeline)
        dist.all_reduce(activations)
        activations.cpu()


def grid_hung_kernel():
    grid(1, hang)


def grid_host_sleep():
    grid(1, load_batch)


def batched(culprit=None, fault=None):
    dist.all_reduce(DEVICE.ones(1))
    ring = ((dist.isend, (RANK + 1) % WORLD), (dist.irecv, (RANK - 1) % WORLD))
    for _ in steps(culprit, fault):
        messages = [dist.P2POp(op, DEVICE.ones(16), peer) for op, peer in ring]
        for work in dist.batch_isend_irecv(messages):
            work.wait()
        DEVICE.synchronize()


def batched_hung_kernel():
    batched(2, hang)


def coalesced(culprit=None, fault=None):
    for _ in steps(culprit, fault):
        with dist._coalescing_manager():
            for count in (4, 8, 16):
                dist.all_reduce(DEVICE.ones(count))
        with dist._coalescing_manager(device=torch.device(DEVICE.name)):
            for root in (0, 1):
                dist.broadcast(DEVICE.ones(4), root)
        DEVICE.synchronize()


def coalesced_hung_kernel():
    coalesced(2, hang)
