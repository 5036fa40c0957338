"""A small mixture of experts under DeepSpeed ZeRO-3. An expert runs only if it has tokens."""

import argparse
import os
import sys

import deepspeed
import torch
from deepspeed.utils import set_z3_leaf_modules
from torch import nn

WIDTH = 32


def expert(hidden: int) -> nn.Module:
    up, down = nn.Linear(WIDTH, hidden, bias=False), nn.Linear(hidden, WIDTH, bias=False)
    return nn.Sequential(up, nn.ReLU(), down)


class MoE(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: list[int]):
        super().__init__()
        self.experts = nn.ModuleList(expert(hidden) for hidden in sizes)

    def forward(self, tokens: torch.Tensor, routes: torch.Tensor) -> torch.Tensor:
        mixed = torch.zeros_like(tokens)
        for index in routes.unique().tolist():  # the bug: each rank skips its own unused experts
            mixed[routes == index] = self.experts[index](tokens[routes == index])
        return mixed


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: list[int]):
        super().__init__()
        self.embed = nn.Linear(8, WIDTH, bias=False)
        self.moe = MoE(sizes)
        self.head = nn.Linear(WIDTH, 4, bias=False)

    def forward(self, features: torch.Tensor, routes: torch.Tensor) -> torch.Tensor:
        return self.head(self.moe(self.embed(features), routes))


def zero_3(model: nn.Module, prefetch: bool) -> deepspeed.DeepSpeedEngine:
    # On a CPU, DeepSpeed would spend minutes compiling an operator that only inference uses.
    vars(sys.modules["deepspeed.comm.torch"])["build_shm_op"] = lambda: None
    deepspeed.init_distributed("gloo")
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": 100_000,
            "stage3_param_persistence_threshold": 0,
            "stage3_max_reuse_distance": 0,
            "stage3_prefetch_bucket_size": 50_000_000 if prefetch else 0,
        },
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = Model([64, 64, 128 if options.unequal else 64, 64])
    if options.fix:
        set_z3_leaf_modules(model, [MoE])
    engine = zero_3(model, options.prefetch)
    rank = torch.distributed.get_rank()
    torch.manual_seed(rank)
    for step in range(1, 6):
        other = 2 if (rank, step) == (options.odd_rank, 3) else 1
        loss = engine(torch.randn(4, 8), torch.tensor([0, other, 0, other])).square().mean()
        engine.backward(loss)
        engine.step()
        os.write(1, f"\nrank {rank} step {step} loss {loss.item()!r}\n".encode())
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--odd-rank", type=int, default=1, help="it picks expert 2 in step 3")
    parser.add_argument("--unequal", action="store_true", help="make expert 2 twice as large")
    parser.add_argument("--prefetch", action="store_true", help="let ZeRO-3 gather ahead")
    parser.add_argument("--fix", action="store_true", help="make the MoE block a leaf module")
    train(parser.parse_known_args()[0])
