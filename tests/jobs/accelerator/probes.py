"""Jobs that measure what device marks do to a GPU. Rank 0 prints its answers."""

import ctypes
import json
import sys
import time

import torch
import torch.distributed as dist

from accelerator import parallel
from accelerator.devices import DEVICE, RANK
from accelerator.loops import hang


def answer(value):
    if RANK == 0:
        print(f"\nanswer: {json.dumps(value)}", flush=True)


def warmed_up(count=1024):
    """The first collective connects, and blocks the host."""
    tensor = DEVICE.ones(count)
    for _ in range(3):
        dist.all_reduce(tensor)
    DEVICE.synchronize()
    return tensor


def comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def losses():
    answer(parallel.ddp())


def overlap():
    """Whether a product ends while an all_reduce waits for its peer, and crossed messages end."""
    tensor, matrix = warmed_up(), DEVICE.ones(512 * 512).view(512, 512)
    matrix @ matrix
    time.sleep(3 * RANK)
    work = dist.all_reduce(tensor, async_op=True)
    matrix @ matrix
    (computed := torch.cuda.Event()).record()
    answer(comes_true(computed.query, 2) and not work.is_completed())
    work.wait()

    groups = [dist.new_group(), dist.new_group()]  # each has a stream of its own
    sent, received = DEVICE.ones(1 << 23), DEVICE.ones(1 << 23)
    for sender, group in enumerate(groups):
        (dist.send if sender == RANK else dist.recv)(sent, 1 - RANK, group)
    DEVICE.synchronize()
    works = [
        dist.isend(sent, 1 - RANK, groups[RANK]),
        dist.irecv(received, 1 - RANK, groups[1 - RANK]),
    ]
    answer(comes_true(lambda: all(work.is_completed() for work in works), 10))


def blocked_in(place):
    """The main thread blocks in the driver, behind a kernel that never ends and one call."""
    tensor = warmed_up()
    DEVICE.ones(1 << 24)  # for empty_cache to free
    hang()
    dist.all_reduce(tensor)
    answer(time.time_ns())
    {
        "item": lambda: tensor[0].item(),
        "synchronize": DEVICE.synchronize,
        "empty_cache": torch.cuda.empty_cache,
        "first_launch": tensor.lgamma,
        "full_queue": lambda: [tensor.fill_(1) for _ in range(100_000)],
    }[place]()
    DEVICE.synchronize()


class DirectNccl:
    """Through ctypes, as vLLM does, so that torch's watchdog knows nothing of the calls."""

    def __init__(self):
        self.nccl, self.comm = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p()
        self.given, self.taken = DEVICE.ones(16), torch.zeros(16, device=DEVICE.name)
        assert self.nccl.ncclCommInitAll(ctypes.byref(self.comm), 1, None) == 0

    def all_reduce(self):
        buffers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (self.given, self.taken)]
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        assert self.nccl.ncclAllReduce(*buffers, ctypes.c_size_t(16), 7, 0, self.comm, stream) == 0

    def finish(self):
        DEVICE.synchronize()
        assert self.taken.tolist() == self.given.tolist()
        assert self.nccl.ncclCommDestroy(self.comm) == 0


def direct_calls():
    direct = DirectNccl()
    direct.all_reduce()
    direct.finish()


def global_capture():
    """The poller asks about an unfinished call all through a capture in the strictest mode."""
    direct, tensor, graph = DirectNccl(), DEVICE.ones(4), torch.cuda.CUDAGraph()
    DEVICE.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        DEVICE.compute(4)
        direct.all_reduce()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(capture_error_mode="global")
        tensor.fill_(2)
        time.sleep(1)
        graph.capture_end()
    graph.replay()
    direct.finish()
    assert tensor.tolist() == [2] * 4


def device_times():
    """Rank 0 waits in each call for a late peer, long enough that time slices do not matter."""
    tensor, times = warmed_up(), []
    for call in range(15):
        time.sleep((0.05 + 0.01 * call) * RANK)
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        DEVICE.compute(0.004)  # so that all is queued before the first event is reached
        began.record()
        dist.all_reduce(tensor)
        ended.record()
        ended.synchronize()
        times.append(began.elapsed_time(ended))
    answer(times)


def step_times(width):
    """For each line of input, answers with the milliseconds that a DDP step takes."""
    width, steps = int(width), 5
    layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    model = torch.nn.parallel.DistributedDataParallel(layers.to(DEVICE.name))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(width // 4, width).to(DEVICE.name)
    while sys.stdin.readline():
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        DEVICE.synchronize()
        answer((time.perf_counter() - began) * 1000 / steps)
