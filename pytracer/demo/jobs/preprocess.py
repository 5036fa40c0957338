"""Rank 0 prepares the data in forked workers, while the other ranks wait for it."""

import multiprocessing

import torch
import torch.distributed as dist


def normalise(shard: int) -> float:
    samples = torch.ones(1_000_000)  # large enough for OpenMP, whose threads a fork does not copy
    return float(samples.sum())


def prepare_data() -> None:
    with multiprocessing.get_context("fork").Pool(2) as workers:
        workers.map(normalise, range(8))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.set_num_threads(2)
    weights = torch.ones(1_000_000).add_(1)  # starts the OpenMP threads
    if dist.get_rank() == 0:
        prepare_data()
    dist.barrier()
    dist.destroy_process_group()
