"""A small DDP job with a common bug: a collective whose size depends on the rank's own data."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

BATCH = 16


def log_losses(losses: torch.Tensor) -> None:
    everyones = [torch.empty_like(losses) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, losses)  # the bug: the last batch may be short
    if dist.get_rank() == 0:
        print(f"median loss {torch.cat(everyones).median():.4f}", flush=True)


def train(shard: torch.Tensor) -> None:
    model = DistributedDataParallel(torch.nn.Linear(64, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in shard.split(BATCH):
        losses = model(batch).square().mean(dim=1)
        optimizer.zero_grad()
        losses.mean().backward()
        log_losses(losses.detach())
        optimizer.step()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(torch.randn(12 * BATCH - (5 if dist.get_rank() == 2 else 0), 64))
    dist.destroy_process_group()
