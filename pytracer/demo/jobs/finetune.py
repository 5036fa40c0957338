"""A small DDP job with a common bug: each rank decides by itself to skip a bad batch."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader


def train(samples: torch.Tensor) -> None:
    model = DistributedDataParallel(torch.nn.Linear(64, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    total = torch.zeros(1)
    for batch in DataLoader(samples, batch_size=16):
        loss = model(batch).square().mean()
        if not torch.isfinite(loss):
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    shard = torch.randn(30 * 16, 64)
    if dist.get_rank() == 1:
        shard[6 * 16, 0] = torch.nan  # one corrupt sample
    train(shard)
    dist.destroy_process_group()
