"""Runs the same work under several tracers, in turns, so that drift affects all of them alike.

Every rank is forked from one process, so all have the same memory layout and hash seed.
"""

import contextlib
import multiprocessing
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import pytracer
from pytracer.capture.hook_cache import hook_path
from pytracer.collector.hook.build import HookBuild
from pytracer.trace.vocabulary import Layer
from support.processes import wait_until

UNTRACED, FLIGHT_RECORDER = "untraced", "Flight Recorder"
PYTRACER, PYTHON_HOOK = "pytracer", "pytracer's Python hook"
EMPTY_KERNEL = "a Python kernel that records nothing"
_HOOKS = {PYTRACER: "native", PYTHON_HOOK: "python"}
_WARM_UP_TURNS = 10


def build_hook():
    torch_dir = os.path.dirname(torch.__file__)
    if not hook_path(torch_dir).exists():
        HookBuild(torch_dir).finish()


def take_turns(variants, prepare, ranks, rounds, turns, backend="gloo"):
    """`prepare()` runs once in each rank and returns the work, which returns a measurement.

    Returns rank 0's measurements for each variant, a row per round. Each round has new processes,
    since two processes can differ for as long as they live.
    """
    build_hook()
    order = random.Random(0)
    played = [_round(variants, prepare, ranks, turns, order, backend) for _ in range(rounds)]
    return {variant: np.array([results[variant] for results in played]) for variant in variants}


def typical_with_error(values):
    """The mean of the rounds' medians, and half the width of its 95% bootstrap interval."""
    medians = np.median(values, axis=1)
    resampled = np.random.default_rng(0).choice(medians, (2000, len(medians)))
    low, high = np.percentile(resampled.mean(axis=1), [2.5, 97.5])
    return float(medians.mean()), float(high - low) / 2


def _round(variants, prepare, ranks, turns, order, backend):
    results = {variant: [] for variant in variants}
    with tempfile.TemporaryDirectory() as scratch:
        homes = {variant: Path(scratch, str(n)) for n, variant in enumerate(variants)}
        with contextlib.ExitStack() as stack:
            jobs = {
                variant: stack.enter_context(_job(variant, prepare, ranks, homes[variant], backend))
                for variant in order.sample(variants, len(variants))
            }
            for _ in range(_WARM_UP_TURNS + turns):
                for variant in order.sample(variants, len(variants)):
                    for pipe in jobs[variant]:
                        pipe.send(True)
                    answers = [pipe.recv() for pipe in jobs[variant]]
                    results[variant].append(answers[0])
        for variant in _HOOKS.keys() & homes.keys():
            _check_trace(homes[variant] / "traces", _HOOKS[variant])
    return {variant: found[_WARM_UP_TURNS:] for variant, found in results.items()}


@contextlib.contextmanager
def _job(variant, prepare, ranks, home, backend):
    home.mkdir()
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe() for _ in range(ranks)]
    processes = [
        context.Process(
            target=_be_rank, args=(variant, prepare, rank, ranks, home, theirs, backend)
        )
        for rank, (_, theirs) in enumerate(pipes)
    ]
    for process in processes:
        process.start()
    try:
        yield [ours for ours, _ in pipes]
        for ours, _ in pipes:
            ours.send(False)
        for process in processes:
            process.join(60)
    finally:
        for process in processes:
            process.kill()


def _be_rank(variant, prepare, rank, size, home, pipe, backend):
    os.environ["TORCH_FR_BUFFER_SIZE"] = "2000" if variant == FLIGHT_RECORDER else "0"
    if variant in _HOOKS:
        os.environ["PYTRACER_HOOK"] = _HOOKS[variant]
        pytracer.start(home / "traces")
    if variant == EMPTY_KERNEL:
        kernels = torch.library.Library("c10d", "IMPL")
        _pass_on(kernels, torch.ops.c10d.allreduce_.default)
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{home}/store", rank=rank, world_size=size)
    work = prepare()
    while pipe.recv():
        pipe.send(work())
    dump = "_dump_fr_trace" if backend == "gloo" else "_dump_nccl_trace"
    recorded = "frames" in str(getattr(torch._C._distributed_c10d, dump)())
    assert recorded == (variant == FLIGHT_RECORDER)
    dist.destroy_process_group()


def _pass_on(kernels, op):
    """The least that any hook in Python costs: torch boxes the arguments there and back."""
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = op._handle.redispatch_boxed
    kernels.impl(
        op, lambda keys, *given: redispatch(keys & below, *given), "BackendSelect", with_keyset=True
    )


def _check_trace(directory, hook):
    """A tracer that had stopped would look cheap."""
    wait_until(lambda: all(rank.ending for rank in pytracer.load(directory).ranks.values()))
    for process in pytracer.load(directory).ranks.values():
        assert process.last("hook").data["kind"] == hook and not process.named("lost")
        calls = process.calls()
        assert calls["site"][calls["layer"] == Layer.TORCH].all()
        assert calls["flags"][(calls["parent"] > 0) & (calls["seq"] > 0)].all()  # its marks
