"""Calls HCCL as torch_npu does at a job's first barrier, which makes the communicator."""

import ctypes
import os

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def barrier() -> None:
    root_info, communicator = ctypes.create_string_buffer(b"demo", 4108), ctypes.c_void_p()
    hccl = ctypes.CDLL("libhccl.so")
    hccl.HcclCommInitRootInfo(WORLD_SIZE, root_info, RANK, ctypes.byref(communicator))


if __name__ == "__main__":
    ctypes.CDLL("libascendcl.so").aclrtSetDevice(int(os.environ["LOCAL_RANK"]))
    print(f"rank {RANK}: converting format of dataset: 100%", flush=True)
    barrier()
