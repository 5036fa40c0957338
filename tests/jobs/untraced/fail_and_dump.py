"""Runs a fault job with a short timeout, and writes each rank's Flight Recorder dumps.

Arguments: the rank at fault, the job, and the directory for the dumps.
"""

import json
import runpy
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import rank_setup

TIMEOUT = timedelta(seconds=3)
JOB, DUMPS = sys.argv[2], Path(sys.argv[3])
C10D = torch._C._distributed_c10d


def dump():
    for kind, data in (("pickle", C10D._dump_fr_trace()), ("json", C10D._dump_fr_trace_json())):
        (DUMPS / kind).mkdir(parents=True, exist_ok=True)
        (DUMPS / kind / f"trace_{rank_setup.RANK}").write_bytes(data)


def at_fault(tell_the_launcher=rank_setup.at_fault):
    dist.barrier()  # the timeout is short only once every rank is here
    for group in dist.distributed_c10d._world.pg_map:
        dist.distributed_c10d._set_pg_timeout(TIMEOUT, group)
    while not json.loads(C10D._dump_fr_trace_json())["entries"][-1]["retired"]:
        time.sleep(0.01)  # gloo retires the barrier on another thread
    dump()  # for a rank that will be in no state to write another
    while_it_hangs.start()
    tell_the_launcher()


while_it_hangs = threading.Timer(1, dump)
rank_setup.at_fault = at_fault
try:
    runpy.run_path(JOB, run_name="__main__")
finally:
    while_it_hangs.cancel()
    dump()
