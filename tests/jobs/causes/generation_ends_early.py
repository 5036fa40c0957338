"""Each rank generates until its own sequence ends, with a collective per token."""

# expect {"culprits": [1], "step": null}

import torch.distributed as dist

from training import RANK, ones


def generate(length):
    tokens = []
    finished = False
    while not finished:  # cause
        dist.all_reduce(ones(8))
        tokens.append(len(tokens))
        finished = len(tokens) == length
    return tokens


for prompt in range(3):
    generate(4 if (RANK, prompt) == (1, 2) else 6)
    dist.barrier()
