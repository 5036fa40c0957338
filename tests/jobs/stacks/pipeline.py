"""Two stages on the 1F1B schedule."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

from training import STEPS, finish, layers, read_shard, report

dist.init_process_group("gloo")
is_first = dist.get_rank() == 0
part = layers()[:2] if is_first else layers()[2:]
stage = PipelineStage(part, dist.get_rank(), 2, torch.device("cpu"))
schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
for step in range(1, STEPS + 1):
    read_shard(step)
    losses = []
    if is_first:
        schedule.step(torch.randn(8, 8))
    else:
        schedule.step(target=torch.randn(8, 8), losses=losses)
        report(f"loss{step}", sum(losses).item().hex())
    optimizer.step()
    optimizer.zero_grad()
finish()
