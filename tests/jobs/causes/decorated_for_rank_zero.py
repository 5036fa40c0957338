"""A function that reduces is decorated to run on rank 0 only."""

# expect {"culprits": [0], "step": 2}

import torch.distributed as dist

from training import ddp, loader, ones, train_step


def rank_zero_only(function):
    def on_rank_zero(*args):
        if dist.get_rank() == 0:  # cause
            function(*args)

    return on_rank_zero


@rank_zero_only
def report(value):
    dist.all_reduce(value)


model, optimizer = ddp()
for _ in range(3):
    for x in loader(2):
        train_step(model, optimizer, x)
    report(ones())
