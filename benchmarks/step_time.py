"""Step time of a small two-rank DDP job, beside Flight Recorder.

The jobs take turns step by step, since a shared machine drifts by several percent in a second.
The collector therefore slows them all alike; collector_cost.py measures it.
"""

import ctypes
import importlib
import os
import time

import torch
import torch.distributed as dist

from support.contest import FLIGHT_RECORDER, PYTRACER, UNTRACED, take_turns, typical_with_error
from support.figures import show

ROUNDS, TURNS = 30, 150
CONTROL = "a second untraced job"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def prepare():
    # By chance of layout, some processes would return memory to the kernel at every step.
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    cpus = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [cpus[dist.get_rank() % len(cpus)]])
        # Else gloo's polling thread pre-empts the one that it waits for, and spins.
        os.sched_setscheduler(int(thread), os.SCHED_BATCH, os.sched_param(0))
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.TransformerEncoder(layer, 2), bucket_cap_mb=0.5
    )
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, 32, 128)

    def work():
        dist.barrier()
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        dist.all_reduce(loss.detach())
        return (time.perf_counter() - began) * 1000

    return work


def main():
    importlib.import_module("torch._dynamo")  # or each rank would, for its optimizer
    times = take_turns([UNTRACED, CONTROL, FLIGHT_RECORDER, PYTRACER], prepare, 2, ROUNDS, TURNS)
    base = times.pop(UNTRACED)
    print(f"DDP step, 2 ranks, {ROUNDS} rounds of {TURNS} steps")
    show(UNTRACED, typical_with_error(base)[0], "ms")
    for variant, measured in times.items():
        change, error = typical_with_error(100 * (measured / base - 1))
        target = 0.5 if variant == PYTRACER else None
        show(f"change with {variant}", change, "%", at_most=target, note=f"+-{error:.2f}")


if __name__ == "__main__":
    main()
