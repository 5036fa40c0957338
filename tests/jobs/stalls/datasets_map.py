"""A worker of datasets.map never finishes its shard."""

import time

import datasets
import torch.distributed as dist

from rank_setup import AT_FAULT, init


def tokenize(row):
    if row["n"] == 70:
        time.sleep(600)  # here
    return row


init()
if AT_FAULT:
    datasets.Dataset.from_dict({"n": range(100)}).map(tokenize, num_proc=2)
dist.barrier()
