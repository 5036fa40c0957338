"""Runs in the job's own Python: imports torch once, and forks ranks for each trial.

It reads a JSON request on each line of its input. Its ranks write a line at each stage.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

_SET_PARENT_DEATH_SIGNAL = 1
_LONG_ENOUGH_SECONDS = 0.2
_MOST_ELEMENTS = {"gloo": 1 << 22, "nccl": 1 << 24, "hccl": 1 << 24}
_DEVICES = {"hccl": "npu", "nccl": "cuda"}

Say = Callable[..., None]


def _survey(request: dict[str, Any], say: Say) -> None:
    import torch

    for backend, device in _DEVICES.items():
        if hasattr(torch, device) and (count := getattr(torch, device).device_count()):
            return say(backend=backend, count=count)
    say(backend="gloo", count=0)


def _take_part(request: dict[str, Any], say: Say) -> None:
    import torch
    import torch.distributed as dist

    backend, rank, size = request["backend"], request["rank"], request["world_size"]
    say(stage="device")
    place = "cpu"
    if kind := _DEVICES.get(backend):
        getattr(torch, kind).set_device(request["device"])
        place = f"{kind}:{request['device']}"
    if torch.ones(4, device=place).tolist() != [1] * 4:
        raise ArithmeticError("the device gave back other numbers")
    say(stage="meeting")
    dist.init_process_group(backend, request["store"], timedelta(hours=1), size, rank)
    say(stage="collective")
    dist.all_reduce(total := torch.ones(1024, device=place))
    if set(total.tolist()) != {size}:
        raise ArithmeticError("the all_reduce gave a wrong sum")
    say(stage="timing")
    count, best = 1 << 14, 0.0
    while size > 1 and count <= _MOST_ELEMENTS[backend]:
        data = torch.zeros(count, device=place)
        dist.all_reduce(total)
        total[0].item()
        began = time.perf_counter()
        dist.all_reduce(data)
        data[0].item()
        taken = torch.tensor([time.perf_counter() - began], device=place)
        dist.all_reduce(taken, dist.ReduceOp.MAX)  # so that all stop together
        best = max(best, 4 * count / taken.item())
        say(stage="timing", bytes_per_second=best)
        if taken.item() > _LONG_ENOUGH_SECONDS and count >= 1 << 18:
            break
        count *= 4
    say(stage="done", bytes_per_second=best)
    time.sleep(3600)  # a rank that left would break its peers' last call


def _fork(request: dict[str, Any], output: int) -> int:
    if pid := os.fork():
        return pid

    def say(**news: object) -> None:
        os.write(output, json.dumps({"id": request["id"], **news}).encode() + b"\n")

    try:
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL.value, 0, 0, 0)
        for name, value in request.get("settings", {}).items():
            os.environ[name] = value
            if not value:
                del os.environ[name]
        (_take_part if "rank" in request else _survey)(request, say)
    except Exception as error:
        say(error=" ".join(f"{type(error).__name__}: {error}".split())[:400])
    finally:
        os._exit(0)


def main() -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # libraries print
    importlib.import_module("torch.distributed")
    with contextlib.suppress(ImportError):
        importlib.import_module("torch_npu")
    running: list[int] = []
    for line in sys.stdin:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
        running = [_fork(request, output) for request in json.loads(line)]


if __name__ == "__main__":
    main()
