"""Python and native stacks of other processes, read by a child that can be killed."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pytracer.probe.background import in_background
from pytracer.probe.children import ask, own_module

_PATIENCE_SECONDS = 30
_PROCESSES_PER_READER = 3
_MOST_READERS = 8


@dataclass
class Stacks:
    samples: list[list[dict[str, Any]]] = field(default_factory=list)  # of threads, main first
    paths: list[str] = field(default_factory=list)  # may name a lock that it polls for
    problem: str = ""
    skipped: bool = False  # for lack of time

    def threads(self) -> list[dict[str, Any]]:
        """The last sample, with what the earlier ones add."""
        merged = []
        for thread in self.samples[-1] if self.samples else ():
            seen = [t for sample in self.samples for t in sample if t["id"] == thread["id"]]
            moving = any(earlier["stack"] != thread["stack"] for earlier in seen)
            gil = all(t["gil"] for t in seen)
            merged.append({**_latest_whole(seen), "gil": gil, "moving": moving})
        return merged


def _latest_whole(samples: list[dict[str, Any]]) -> dict[str, Any]:
    """A generator that yields while its stack is read has lost its callers."""
    latest_first = samples[::-1]
    roots = [tuple((file, name) for file, _, name in own["stack"][:1]) for own in latest_first]
    [(usual, _)] = Counter(roots).most_common(1)  # of equals, the first
    return latest_first[roots.index(usual)]


def read_python_stacks(
    pids: list[int], essential: list[int], samples: int, seconds: float, patience: float = 0
) -> dict[int, Stacks]:
    """Those that are not `essential` are read in order, for up to `patience` seconds."""
    if importlib.util.find_spec("pystack") is None:
        return {pid: Stacks(problem="pystack is not installed") for pid in pids}
    found: dict[int, Stacks] = defaultdict(Stacks)
    wanted = len(pids) // _PROCESSES_PER_READER
    readers = max(1, min(wanted, len(os.sched_getaffinity(0)), _MOST_READERS))
    request = {"essential": essential, "samples": samples, "seconds": seconds, "patience": patience}
    shares = [partial(_read, "python", pids=pids[n::readers], **request) for n in range(readers)]
    for line in (line for done in list(map(in_background, shares)) for line in done.result()):
        stacks = found[line["pid"]]
        stacks.samples += [line["threads"]] if line.get("threads") else []
        stacks.paths += line.get("paths", ())
        stacks.problem = line.get("problem", stacks.problem)
        if line.get("skipped"):
            stacks.skipped, stacks.problem = True, "there was no time"
    return {pid: found.get(pid) or Stacks(problem="pystack gave no answer") for pid in pids}


def read_native_stacks(pids: list[int], seconds: float) -> dict[int, list[list[str]]]:
    return {line["pid"]: line["native"] for line in _read("native", pids=pids, seconds=seconds)}


def read_spawn_indices(pids: list[int]) -> dict[int, int]:
    """The number that torch.multiprocessing.spawn gave each of these, where it started them."""
    return {line["pid"]: line["index"] for line in _read("spawn", pids=pids, seconds=0)}


def _read(mode: str, **request: Any) -> list[dict[str, Any]]:
    lines = []
    with contextlib.suppress(OSError):
        if request["pids"]:
            command = own_module("pytracer.probe.stack_reader", mode, json.dumps(request))
            # Killed just as it attaches, it could leave its target stopped.
            seconds = _PATIENCE_SECONDS + request["seconds"] + request.get("patience", 0)
            answer = ask(command, seconds, mode != "native")
            lines = answer.text.split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith('{"pid"')]
