"""Imports torch once, then forks the ranks of one job per request. Runs with the library preloaded.

A job that stands still after every rank has called `at_fault()` is hung, and is killed.
"""

import gc
import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

import torch  # noqa: F401

from pytracer.capture import native

HANG_SECONDS = 2
BUSY_LOOKS = 5  # in a row; a rank that polls its store is seen running now and then
LONGEST_JOB_SECONDS = 200


def be_rank(request, rank):
    scratch = Path(request["scratch"])
    output = os.open(scratch / f"rank{rank}.out", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if "LOCAL_WORLD_SIZE" in os.environ:
        os.environ["LOCAL_RANK"] = str(rank)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(request["ranks"]), SCRATCH=str(scratch))
    sys.argv = [request["script"], *request["arguments"]]
    sys.path[:0] = [str(Path(request["script"]).parent), str(Path(__file__).parent.parent / "jobs")]
    runpy.run_path(request["script"], run_name="__main__")
    sys.exit(0)


def is_running(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] in "RD"


def supervise(request, pids):
    codes, deadline = {}, time.monotonic() + LONGEST_JOB_SECONDS
    still_since, streaks = time.monotonic(), dict.fromkeys(pids, 0)
    while len(codes) < len(pids):
        for pid in set(pids) - set(codes):
            reaped, status = os.waitpid(pid, os.WNOHANG)
            if reaped:
                codes[pid] = os.waitstatus_to_exitcode(status)
        at_fault = len(list(Path(request["scratch"]).glob("at-fault-*"))) == len(pids)
        streaks = {pid: (streaks[pid] + 1) * is_running(pid) for pid in set(pids) - set(codes)}
        if not at_fault or max(streaks.values(), default=0) >= BUSY_LOOKS:
            still_since = time.monotonic()
        hung = time.monotonic() > still_since + request.get("hang_seconds", HANG_SECONDS)
        if hung or time.monotonic() > deadline:
            for pid in set(pids) - set(codes):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    return [codes[pid] for pid in pids]


def launch(request):
    os.environ.update(request["env"], PYTRACER_DIR=request["directory"])
    native.library().pytracer_reload_settings()
    pids = []
    for rank in range(request["ranks"]):
        if (pid := os.fork()) == 0:
            be_rank(request, rank)
        pids.append(pid)
    print(json.dumps(supervise(request, pids)), flush=True)
    os._exit(0)


if __name__ == "__main__":
    gc.freeze()  # or each rank spends half a second collecting torch's objects at exit
    for line in sys.stdin:
        if (launcher := os.fork()) == 0:
            launch(json.loads(line))
        os.waitpid(launcher, 0)
