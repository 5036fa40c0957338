"""Another thread of a rank keeps the GIL in native code."""

import ctypes
import threading
import time

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def upload():
    time.sleep(0.1)
    ctypes.PyDLL(None).sleep(600)  # here


init()
if AT_FAULT:
    threading.Thread(target=upload, name="uploader").start()
    time.sleep(1)
dist.barrier()
