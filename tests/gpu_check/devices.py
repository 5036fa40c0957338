"""What the jobs need of a device, from a GPU or from the stand-ins."""

import contextlib
import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

# NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
_AS_SEPARATE_HOSTS = {
    "NCCL_HOSTID": f"rank{os.environ['RANK']}",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_MAX_CTAS": "2",
}


class Gpu:
    name, moves_data, width = "cuda:0", True, 4096

    def __init__(self):
        os.environ.update(_AS_SEPARATE_HOSTS)
        torch.cuda.set_device(0)
        device = torch.device(self.name)
        dist.init_process_group("nccl", timeout=timedelta(seconds=120), device_id=device)
        torch.cuda._sleep(1)  # loading it later could wait for a kernel that never ends

    def data_parallel(self, model):
        return DistributedDataParallel(model.to(self.name))

    def synchronize(self):
        torch.cuda.synchronize()

    def get_stuck(self):
        torch.cuda._sleep(1 << 40)  # cycles: about ten minutes

    def milliseconds_of(self, work):
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(1 << 22)  # so that all is queued before the first event is reached
        began.record()
        work()
        ended.record()
        ended.synchronize()
        return began.elapsed_time(ended)

    def capture(self, work):
        """Returns what replays it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay


class StandIn:
    name, moves_data, width = "cpu", False, 64

    def __init__(self):
        import stand_in_backend

        stand_in_backend.init()
        self._nccl = stand_in_backend.nccl
        self.synchronize = self._nccl.synchronize

    def data_parallel(self, model):
        """The fake backend's futures hold no tensors, which the built-in hook needs."""

        def all_reduce(_, bucket):
            dist.all_reduce(bucket.buffer())
            future = torch.futures.Future()
            future.set_result(bucket.buffer())
            return future

        model = DistributedDataParallel(model)
        model.register_comm_hook(None, all_reduce)
        return model

    def get_stuck(self):
        self._nccl.kernel(-1)

    def milliseconds_of(self, work):
        began = time.perf_counter()
        work()
        self.synchronize()
        return (time.perf_counter() - began) * 1000

    def capture(self, work):
        self._nccl.capture(True)
        work()
        self._nccl.capture(False)
        return contextlib.nullcontext


def device():
    return StandIn() if "STAND_IN_DIR" in os.environ else Gpu()
