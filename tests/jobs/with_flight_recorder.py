"""Runs a job, given first, and saves its Flight Recorder dump in DUMPS, as a prepared user would.

On gloo torch never dumps by itself, and the group table of its dumps makes torchfrtrace crash. So
each rank dumps from a timer thread and when it raises or ends, and the table is repaired.
"""

import os
import pickle
import runpy
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

dumping = threading.Lock()


def group_table():
    return {
        group.group_name: {
            "name": group.group_name,
            "desc": group.group_desc,
            "ranks": str([*ranks]),
        }
        for group, ranks in dist.distributed_c10d._world.pg_group_ranks.copy().items()
        if isinstance(group, dist.ProcessGroup)  # other ranks' groups are there as a number
    }


def dump():
    with dumping:
        content = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())
        content["pg_config"] = group_table()
        partial = Path(os.environ["SCRATCH"], f"dump{RANK}")
        partial.write_bytes(pickle.dumps(content))
        partial.replace(Path(os.environ["DUMPS"], f"rank_{RANK}"))


def dump_once_the_job_hangs():
    while len(list(Path(os.environ["SCRATCH"]).glob("at-fault-*"))) < WORLD_SIZE:
        time.sleep(0.2)
    while True:
        time.sleep(2)
        dump()


threading.Thread(target=dump_once_the_job_hangs, daemon=True).start()
try:
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    dump()
    dumping.acquire()  # a thread inside torch would abort the exit
