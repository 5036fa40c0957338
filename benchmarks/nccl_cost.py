"""Host CPU added to one all_reduce of real torch and NCCL, on the simulated GPU.

Hook, shim, marks and poller together, beside Flight Recorder, under a 30-frame stack.
"""

import ctypes
import inspect
import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from support.contest import FLIGHT_RECORDER, PYTRACER, UNTRACED, take_turns, typical_with_error
from support.figures import show
from support.processes import clean_environment

FRAMES, CALLS, ROUNDS, TURNS = 30, 100, 10, 30
SETTLING_SECONDS = 0.12  # the poller and torch's watchdog both look every 0.1 s


def device_cpu_ns():
    """The thread that plays the device is no cost to a real host."""
    tasks = Path("/proc/self/task").iterdir()
    (tid,) = (int(t.name) for t in tasks if (t / "comm").read_text() == "simgpu-device\n")
    return lambda: time.clock_gettime_ns(~tid << 3 | 6)


def issuing():
    """What issues one turn's calls, with the host ahead of its device as in training."""
    tensor = torch.ones(16, device="cuda")
    dist.all_reduce(tensor)

    def descend(depth):
        """New frames for every call, as in real code."""
        return descend(depth - 1) if depth else dist.all_reduce(tensor)

    depth = FRAMES - len(inspect.stack(0)) - 3

    def issue():
        torch.cuda._sleep(15_000_000)
        for _ in range(CALLS):
            descend(depth)
        time.sleep(SETTLING_SECONDS)

    return issue


def prepare_timing():
    issue, device = issuing(), device_cpu_ns()

    def work():
        began = time.process_time_ns() - device()
        issue()
        return (time.process_time_ns() - device() - began) / CALLS / 1000

    return work


def driver_calls():
    counted, calls, found = ctypes.CDLL("libcuda.so.1").simgpuCountedCalls, ctypes.c_uint64(), {}
    counted.restype = ctypes.c_char_p
    for index in itertools.count():
        if not (name := counted(index, ctypes.byref(calls))):
            return found
        found[name.decode()] = calls.value


def prepare_counting():
    issue = issuing()

    def work():
        before = driver_calls()
        issue()
        return {name: (calls - before[name]) / CALLS for name, calls in driver_calls().items()}

    return work


def main():
    variants = [UNTRACED, FLIGHT_RECORDER, PYTRACER]
    costs = take_turns(variants, prepare_timing, 1, ROUNDS, TURNS, "nccl")
    base = costs.pop(UNTRACED)
    print(f"CPU per all_reduce, {FRAMES} frames, {ROUNDS} rounds of {TURNS} turns of {CALLS} calls")
    show(UNTRACED, typical_with_error(base)[0], "us")
    added = {variant: typical_with_error(cost - base) for variant, cost in costs.items()}
    for variant, (cost, error) in added.items():
        target = added[FLIGHT_RECORDER][0] / 2 if variant == PYTRACER else None
        show(f"added by {variant}", cost, "us", at_most=target, note=f"+-{error:.2f}")

    counts = take_turns([UNTRACED, PYTRACER], prepare_counting, 1, 1, TURNS, "nccl")
    print("Driver calls that pytracer adds to a collective; their real cost is unknown")
    for name in counts[PYTRACER][0, 0]:
        plain, traced = (sum(turn[name] for turn in counts[v][0]) for v in (UNTRACED, PYTRACER))
        show(name, (traced - plain) / TURNS, "")


if __name__ == "__main__" and "ON_SIMULATOR" in os.environ:
    main()
elif __name__ == "__main__":
    from support.simgpu import simulated_platform

    platform = simulated_platform()
    settings = clean_environment(**platform.env, ON_SIMULATOR=1)
    os.execve(platform.python, [platform.python, *sys.argv], settings)
