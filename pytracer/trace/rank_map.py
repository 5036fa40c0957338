"""Passes over every rank's whole history: on this machine's cores, or on a Ray cluster."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from pytracer.common.errors import PytracerError
from pytracer.trace.process import Process

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")
_MOST_THREADS = 8  # each holds one rank's history
_ray: ContextVar[Any] = ContextVar("ray", default=None)


def is_on_ray() -> bool:
    return _ray.get() is not None


@contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """`auto` is the cluster that this machine is part of, and None stays local."""
    if address is None:
        yield
        return
    try:
        import ray
    except ImportError:
        raise PytracerError("--ray needs Ray: install pytracer with its extra, [ray]") from None
    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise PytracerError(f"cannot reach a Ray cluster at {address}: {reason}") from None
    token = _ray.set(ray)
    try:
        yield
    except ray.exceptions.RayError as error:
        reason = str(error).strip().rpartition("\n")[2]
        raise PytracerError(
            f"a Ray task failed: {reason}. Every node needs pytracer, and the traces at one path"
        ) from None
    finally:
        _ray.reset(token)
        ray.shutdown()


def map_ranks(
    work: Callable[[Process, _Task], _Result], tasks: Iterable[tuple[Process, _Task]]
) -> Iterator[_Result]:
    """The results in order, of which only a few are held at a time."""
    if ray := _ray.get():
        remote = ray.remote(scheduling_strategy="SPREAD")(_reporting)
        width = int(ray.cluster_resources().get("CPU", 1))
        yield from _in_order(lambda *task: remote.remote(work, *task), ray.get, tasks, 2 * width)
        return
    from concurrent.futures import Future, ThreadPoolExecutor  # most verdicts need no such pass

    # numpy, the reader and zstd let go of the GIL, and a fork is unsafe in a caller's program.
    width = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
    with ThreadPoolExecutor(width) as pool:
        yield from _in_order(
            lambda *task: pool.submit(_reporting, work, *task), Future.result, tasks, width
        )


def _reporting(
    work: Callable[[Process, _Task], _Result], process: Process, task: _Task
) -> tuple[_Result, str]:
    return work(process, task), process.storage.problem


def _in_order(
    submit: Callable[[Process, _Task], Any],
    result: Callable[[Any], tuple[_Result, str]],
    tasks: Iterable[tuple[Process, _Task]],
    ahead: int,
) -> Iterator[_Result]:
    running: deque[tuple[Process, Any]] = deque()

    def oldest() -> _Result:
        process, future = running.popleft()
        value, process.storage.problem = result(future)
        return value

    for process, task in tasks:
        running.append((process, submit(process, task)))
        if len(running) > ahead:
            yield oldest()
    while running:
        yield oldest()
