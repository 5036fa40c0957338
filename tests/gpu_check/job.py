"""One rank of a check: python -m gpu_check.job SCENARIO"""

import ctypes
import json
import os
import sys
import time

import torch
import torch.distributed as dist

from gpu_check.devices import device

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
AT_FAULT = RANK == WORLD_SIZE - 1
DEVICE = device()


def answer(value):
    if RANK == 0:
        print(f"\nanswer: {json.dumps(value)}", flush=True)


def ones(count=1024):
    return torch.ones(count, device=DEVICE.name)


def warmed_up():
    """The first collective connects, and blocks the host."""
    tensor = ones()
    for _ in range(3):
        dist.all_reduce(tensor)
    DEVICE.synchronize()
    return tensor


def queue_ahead(tensor):
    for _ in range(20):
        dist.all_reduce(tensor)


def training(width, batch):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(width, width) for _ in range(8)]
    model = DEVICE.data_parallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(batch, width).to(DEVICE.name) + RANK

    def step():
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def healthy_ddp():
    step = training(64, 8)
    answer([step().item() for _ in range(10)])


def size_mismatch():
    tensor, odd = warmed_up(), ones(1 << 20)
    dist.all_reduce(odd if AT_FAULT else tensor)
    queue_ahead(tensor)


def missing_rank():
    tensor = warmed_up()
    time.sleep(600 * AT_FAULT)
    queue_ahead(tensor)


def stuck_kernel():
    tensor = warmed_up()
    if AT_FAULT:
        DEVICE.get_stuck()
    queue_ahead(tensor)


def graph_capture():
    tensor = warmed_up().fill_(1)
    replay = DEVICE.capture(lambda: dist.all_reduce(tensor))
    replay()
    replay()
    dist.all_reduce(tensor)
    DEVICE.synchronize()
    assert not DEVICE.moves_data or tensor[0].item() == WORLD_SIZE**3


def device_times():
    """Rank 0 waits in each call for a late peer, long enough that time slices do not matter."""
    tensor, times = warmed_up(), []
    for call in range(15):
        time.sleep((0.05 + 0.01 * call) * AT_FAULT)
        times.append(DEVICE.milliseconds_of(lambda: dist.all_reduce(tensor)))
    answer(times)


def direct_calls():
    """Through ctypes, as vLLM does."""
    nccl, comm = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p()
    given, taken = ones(16), ones(16) * 0
    buffers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (given, taken)]
    assert nccl.ncclCommInitAll(ctypes.byref(comm), 1, None) == 0
    assert nccl.ncclAllReduce(*buffers, ctypes.c_size_t(16), 7, 0, comm, None) == 0
    while not torch.equal(given, taken):
        time.sleep(0.01)
    time.sleep(0.1)
    assert nccl.ncclCommDestroy(comm) == 0


def overhead():
    """For each line of input, answers with the milliseconds that a step takes."""
    step, steps = training(DEVICE.width, DEVICE.width // 4), 5
    while sys.stdin.readline():
        began = time.perf_counter()
        for _ in range(steps):
            step()
        DEVICE.synchronize()
        answer((time.perf_counter() - began) * 1000 / steps)


globals()[sys.argv[1]]()
DEVICE.synchronize()
dist.destroy_process_group()
