"""Checks the simulated GPU itself against what CUDA's documentation says."""

import ctypes
import os
import re
import subprocess
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

from accelerator.devices import DEVICE, RANK, WORLD


def values():
    def mine():
        return torch.full((WORLD,), RANK + 1.0, device=DEVICE.name)

    ones, total, ranks = DEVICE.ones, WORLD * (WORLD + 1) / 2, [r + 1.0 for r in range(WORLD)]
    for op, expected in [("SUM", total), ("MAX", WORLD), ("MIN", 1), ("AVG", total / WORLD)]:
        dist.all_reduce(x := mine(), getattr(dist.ReduceOp, op))
        assert x.tolist() == [expected] * WORLD, (op, x.tolist())
    dist.all_reduce(x := ones(3_000_000))
    assert x.cpu().eq(WORLD).all()
    dist.broadcast(x := mine(), 1)
    assert x[0].item() == 2
    dist.all_gather(parts := [ones(1) for _ in ranks], mine()[:1])
    assert [part.item() for part in parts] == ranks
    dist.reduce_scatter(x := ones(1), [torch.full((1,), r, device=DEVICE.name) for r in ranks])
    assert x.item() == (RANK + 1) * WORLD
    dist.all_to_all_single(x := ones(WORLD), mine())
    assert x.tolist() == ranks
    dist.all_gather_object(objects := [None] * WORLD, {"rank": RANK})
    assert objects == [{"rank": r} for r in range(WORLD)]


def a_wait_only_queues():
    DEVICE.compute(2)
    work = dist.all_reduce(DEVICE.ones(1), async_op=True)
    work.wait()
    assert not work.is_completed()
    spun = time.thread_time()
    DEVICE.synchronize()
    assert work.is_completed() and time.thread_time() - spun > 0.01


def identities():
    """Run it with CUDA_VISIBLE_DEVICES=6,GPU-a4,1,0,9,3."""
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    found = [(card.pci_bus_id, str(card.uuid)[:2]) for card in cards]
    assert found == [(0xE6, "a6"), (0xE4, "a4"), (0xE1, "a1"), (0xE0, "a0")], found


def query_during_capture(mode):
    """What another thread's query answers, and how the capture ends."""
    cuda, event, stream = ctypes.CDLL("libcuda.so.1"), torch.cuda.Event(), torch.cuda.Stream()
    event.record()
    event.synchronize()
    handle, answers = ctypes.c_void_p(stream.cuda_stream), []

    def ask():
        cuda.cudaThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(mode)))
        answers.append(cuda.cudaEventQuery(ctypes.c_void_p(event.cuda_event)))

    assert cuda.cudaStreamBeginCapture(handle, 0) == 0
    (thread := threading.Thread(target=ask)).start()
    thread.join()
    answers.append(cuda.cudaStreamEndCapture(handle, ctypes.byref(ctypes.c_void_p())))
    cuda.cudaGetLastError()
    return answers


def hide_nccl_from_the_shim():
    """As if it were linked statically: points torch's imports at NCCL's unhooked aliases."""
    file = Path(torch.__file__).parent / "lib/libtorch_cuda.so"
    base = int(re.search(rf"(?m)^(\w+)-.*{file.name}$", Path("/proc/self/maps").read_text())[1], 16)
    relocations = subprocess.check_output(["readelf", "-rW", file], text=True)
    nccl, memory = ctypes.CDLL("libnccl.so.2"), os.open("/proc/self/mem", os.O_WRONLY)
    for offset, name in re.findall(r"(?m)^(\w+) .*JUMP_SLOT +0+ (nccl\w+)", relocations):
        if alias := getattr(nccl, f"p{name}", None):
            os.pwrite(memory, bytes(ctypes.cast(alias, ctypes.c_void_p)), base + int(offset, 16))


def selftest():
    assert query_during_capture(mode=0) == [900, 901]
    assert query_during_capture(mode=2) == [0, 0]
    identities()
    values()
    a_wait_only_queues()
