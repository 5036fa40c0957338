"""Step time of a small two-rank DDP job, beside Flight Recorder.

The jobs take turns step by step, since a shared machine drifts by several percent in a second.
The collector therefore slows them all alike; collector_cost.py measures it.
"""

import os
import time

import torch
import torch.distributed as dist

from support.contest import FLIGHT_RECORDER, PYTRACER, UNTRACED, median_with_error, take_turns
from support.figures import show

TURNS = 2000
CONTROL = "a second untraced job"


def prepare():
    cpus = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [cpus[dist.get_rank() % len(cpus)]])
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
    times = take_turns([UNTRACED, CONTROL, FLIGHT_RECORDER, PYTRACER], prepare, 2, TURNS)
    base = times.pop(UNTRACED)
    print(f"DDP step, 2 ranks, median of {TURNS} steps")
    show(UNTRACED, median_with_error(base)[0], "ms")
    for variant, measured in times.items():
        change, error = median_with_error(100 * (measured / base - 1))
        target = 0.5 if variant == PYTRACER else None
        show(f"change with {variant}", change, "%", at_most=target, note=f"+-{error:.2f}")


if __name__ == "__main__":
    main()
