"""Imports torch once and forks ranks: forking_launcher.py RANKS SCRIPT ARGUMENTS...

RANKS is a list such as 0,1. Much cheaper than torchrun, and it leaves survivors alive.
"""

import ctypes
import gc
import importlib
import os
import runpy
import sys

import torch  # noqa: F401

ranks, script = sys.argv[1].split(","), sys.argv[2]
os.environ.setdefault("WORLD_SIZE", str(len(ranks)))
sys.argv = sys.argv[2:]
sys.path.insert(0, os.path.dirname(script))
if os.environ.get("REFUSE_PTRACE"):
    ctypes.CDLL(None).prctl(SET_DUMPABLE := 4, 0, 0, 0, 0)
for module in os.environ.get("IMPORT_BEFORE_FORK", "").split():
    importlib.import_module(module)
gc.freeze()
for rank in ranks:
    if os.fork() == 0:
        os.environ["RANK"] = rank
        runpy.run_path(script, run_name="__main__")
        sys.exit(0)
sys.exit(max(abs(os.waitstatus_to_exitcode(os.wait()[1])) for _ in ranks))
