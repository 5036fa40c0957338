"""One rank is at work for a long time."""

import itertools

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def split(text):
    return [word.lower() for word in text.split()]


def count(words):
    return sum(len(word) for word in words)


init()
if AT_FAULT:
    for _ in itertools.count():
        count(split("A B " * 1000))  # here
dist.barrier()
