"""Ends in the way that its argument names."""

import ctypes
import os
import signal
import sys
import time

import torch.distributed as dist

from rank_setup import init

init()
time.sleep(0.2)  # torch aborts, untraced too, if it exits while gloo still frees the last tensor
way = sys.argv[1]
if way == "status":
    sys.exit(3)
if way == "at_once":
    os._exit(0)
if way == "abort":
    os.abort()
if way == "segfault":
    ctypes.string_at(0)
if way == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
if way == "own_excepthook":
    sys.excepthook = lambda *exception: None
if way in ("raise", "own_excepthook", "finally", "handled"):
    try:
        raise KeyError("label")
    except KeyError:
        if way == "handled":
            sys.exit(1)
        raise
    finally:
        if way == "finally":
            dist.destroy_process_group()
