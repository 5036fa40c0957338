"""CPU added to one blocking gloo all_reduce under a 30-frame stack, beside Flight Recorder."""

import inspect
import os
import time
from functools import partial

import torch
import torch.distributed as dist

from support.contest import (
    EMPTY_KERNEL,
    FLIGHT_RECORDER,
    PYTHON_HOOK,
    PYTRACER,
    UNTRACED,
    take_turns,
    typical_with_error,
)
from support.figures import show

FRAMES, CALLS, ROUNDS, TURNS = 30, 100, 20, 200


def all_reduce():
    return partial(dist.all_reduce, torch.ones(16))


def all_to_all():
    return partial(dist.all_to_all_single, torch.ones(4, 4), torch.ones(4, 4), [4], [4])


def all_gather():
    return partial(dist.all_gather, [torch.ones(16)], torch.ones(16))


def prepare(collective):
    cpu = max(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):  # gloo's too: waking across cores is noisy
        os.sched_setaffinity(int(thread), [cpu])
    call = collective()

    def descend(depth):
        """New frames for every call, as in real code."""
        return descend(depth - 1) if depth else call()

    def work():
        began = time.process_time_ns()  # of all threads
        for _ in range(CALLS):
            descend(depth)
        return (time.process_time_ns() - began) / CALLS / 1000

    depth = FRAMES - len(inspect.stack(0)) - 3  # descend(0), and torch's two
    return work


def main():
    variants = [UNTRACED, FLIGHT_RECORDER, PYTRACER, PYTHON_HOOK, EMPTY_KERNEL]
    costs = take_turns(variants, partial(prepare, all_reduce), 1, ROUNDS, TURNS)
    base = costs.pop(UNTRACED)
    print(f"CPU per all_reduce, {FRAMES} frames, {ROUNDS} rounds of {TURNS} turns of {CALLS} calls")
    show(UNTRACED, typical_with_error(base)[0], "us")
    added = {variant: typical_with_error(cost - base) for variant, cost in costs.items()}
    for variant, (cost, error) in added.items():
        target = {PYTRACER: added[FLIGHT_RECORDER][0] / 5, PYTHON_HOOK: 20}.get(variant)
        show(f"added by {variant}", cost, "us", at_most=target, note=f"+-{error:.2f}")

    print("The same with splits, and with a list of tensors, over fewer rounds")
    for collective in (all_to_all, all_gather):
        costs = take_turns([UNTRACED, PYTHON_HOOK], partial(prepare, collective), 1, 8, TURNS)
        cost, error = typical_with_error(costs[PYTHON_HOOK] - costs[UNTRACED])
        name = f"added to {collective.__name__} by {PYTHON_HOOK}"
        show(name, cost, "us", at_most=20, note=f"+-{error:.2f}")


if __name__ == "__main__":
    main()
