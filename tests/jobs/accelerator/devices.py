"""What the scenarios need of a device. ACCELERATOR is simgpu, gpu, or npu for the stand-in CANN."""

import ctypes
import os
from datetime import timedelta

import torch
import torch.distributed as dist

RANK = int(os.environ.get("STAND_IN_RANK") or os.environ["RANK"])
WORLD = int(os.environ.get("STAND_IN_RANKS") or os.environ["WORLD_SIZE"])
TIMEOUT = timedelta(seconds=float(os.environ.get("JOB_TIMEOUT", 600)))


class SimulatedGpu:
    name, backend, cycles_per_second = f"cuda:{RANK}", "nccl", 10**9

    def start(self, backend=None):
        torch.cuda.set_device(self.name)
        eager = torch.device(self.name) if os.environ.get("JOB_EAGER") else None
        options = {"rank": RANK, "world_size": WORLD, "timeout": TIMEOUT, "device_id": eager}
        dist.init_process_group(backend or self.backend, **options)

    def ones(self, count):
        return torch.ones(count, device=self.name)

    def compute(self, seconds):
        torch.cuda._sleep(int(seconds * self.cycles_per_second))

    def synchronize(self):
        torch.cuda.synchronize()

    def inject(self, fault, collective, rank):
        os.environ["SIMGPU_FAULT"] = f"{fault} {rank} {collective}"

    def break_context(self):
        self.inject("error", 0, RANK)

    def capture(self, work):
        """Returns the graph."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph


class SharedGpu(SimulatedGpu):
    """NCCL refuses two ranks on one GPU unless they seem to be on different hosts."""

    name = "cuda:0"

    def start(self, backend=None):
        off = dict.fromkeys(("NCCL_NVLS_ENABLE", "NCCL_MNNVL_ENABLE", "NCCL_RAS_ENABLE"), "0")
        off |= dict.fromkeys(("NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"), "1")
        sockets = {"NCCL_HOSTID": f"rank{RANK}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
        os.environ.update(off, **sockets, NCCL_MAX_CTAS="2")
        super().start(backend)
        self.compute(0)  # loading that kernel later could wait for one that never ends

    def break_context(self):
        torch._assert_async(torch.zeros(1, device=self.name))


class Npu:
    name, backend = "npu", "hccl"

    def start(self, backend=None):
        torch.npu.set_device(RANK)
        store = f"file://{os.environ['STAND_IN_DIR']}/store"
        options = {"rank": RANK, "world_size": WORLD, "timeout": TIMEOUT}
        dist.init_process_group(backend or self.backend, store, **options)

    def ones(self, count):
        return torch.empty(count, device=self.name)  # the stand-in computes nothing

    def compute(self, seconds):
        stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
        ctypes.CDLL("libascendcl.so").stand_in_kernel(stream, int(seconds * 1000))

    def synchronize(self):
        torch.npu.synchronize()

    def inject(self, fault, collective, rank):
        assert fault == "link"
        os.environ["STAND_IN_CUT"] = str(collective)


DEVICE = {"simgpu": SimulatedGpu, "gpu": SharedGpu, "npu": Npu}[os.environ["ACCELERATOR"]]()
