"""torch.compile around a collective, under DDP and then under FSDP, with what Dynamo made of it."""

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.fsdp import fully_shard

from training import finish, layers, report, train


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def forward(self, batch):
        mean = batch.mean(0) / dist.get_world_size()
        dist.all_reduce(mean)
        return self.layers(batch - mean)


def sharded(model):
    mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model.layers[0], model):
        fully_shard(module, mesh=mesh)
    return model


dist.init_process_group("gloo")
for parallel in (nn.parallel.DistributedDataParallel, sharded):
    train(torch.compile(parallel(Centred()), backend="aot_eager"))
    report("graph_breaks", sum(counters["graph_break"].values()))
    report("frames", counters["frames"]["total"])
    report("graphs", counters["stats"]["unique_graphs"])
finish()
