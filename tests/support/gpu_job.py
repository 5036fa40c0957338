"""Adds to a generated job what a rank on a GPU also records, modelled on the simulated GPU's."""

import json
from functools import cache

import numpy as np

from pytracer.collector.new_groups import with_new_groups_folded
from pytracer.common.ranges import fold
from pytracer.trace.process import Event
from pytracer.trace.vocabulary import Flag, Layer
from support.synthetic import EPOCH, MILLISECOND

SECOND = 1000 * MILLISECOND
_KINDS_OF_START_UP, _EVENTS_PER_BATCH = 16, 2000
_STACK = [["/job/train.py", 10 * level, f"level{level}"] for level in range(1, 31)]


def with_nccl_calls(rows, group_count):
    """Each torch call returns at once, and the NCCL call that it causes has device marks."""
    both = np.repeat(rows, 2)
    torch, nccl = both[::2], both[1::2]
    both["call"] = np.arange(1, len(both) + 1)
    nccl["parent"], nccl["group"] = torch["call"], torch["group"] + group_count
    nccl["layer"], nccl["site"] = Layer.NCCL, 0
    torch["flags"], nccl["flags"] = 0, Flag.DEVICE_MARKED
    nccl["device_began_ns"], nccl["device_ended_ns"] = rows["issued_ns"], rows["done_ns"]
    both["done_ns"] = both["wait_began_ns"] = both["wait_ended_ns"] = 0
    return both


def start_up_events(rank, size, groups, per_host):
    environment = {f"NCCL_SETTING_{number}": "1" for number in range(20)}
    environment |= {"RANK": str(rank), "LOCAL_RANK": str(rank % per_host), "WORLD_SIZE": str(size)}
    command = ["/usr/bin/python", "train.py", *(f"--option-{number}=1" for number in range(30))]
    host = range(rank - rank % per_host, min(size, rank - rank % per_host + per_host))
    events = [
        ("process", {"command": command, "environment": environment, "parent": 999}),
        ("process", {"affinity": "0-127", "versions": {"torch": "2.14.1"}, "cpus": 128}),
        ("hook", {"kind": "native", "reason": ""}),
        ("neighbours", {"ranks": list(host)}),
    ]
    for number, (name, _, members) in enumerate(groups):
        id_, device = len(groups) + number, rank % per_host
        joined = {"id": id_, "key": f"nccl:{name}", "layer": "nccl", "backend": "nccl"}
        place = {"size": len(members), "index": members.index(rank), "device": device}
        events += [
            ("group", {**joined, **place, "uuid": f"GPU-{rank:032}"}),
            ("comm_init", {"state": "began", "call": -id_, "group": id_, "meeting": name}),
            ("comm_init", {"state": "ended", "call": -id_}),
        ]
    own = [Event(name, EPOCH, json.dumps(data)) for name, data in events]
    return [*own, *_phases(size, per_host, rank % _KINDS_OF_START_UP), *_source()]


def megatron_groups(size, tensor=8, pipeline=8):
    """The new_group calls of a 3D-parallel job, as (line, members): over three for each rank."""
    stage = size // pipeline
    tensors = [range(first, first + tensor) for first in range(0, size, tensor)]
    pipelines = [range(first, size, stage) for first in range(stage)]
    replicas = [
        range(begin + first, begin + stage, tensor)
        for begin in range(0, size, stage)
        for first in range(tensor)
    ]
    alone = [range(rank, rank + 1) for rank in range(size)]
    loops = [
        ((own, own) for own in replicas),  # one for the devices, and one for gloo
        ((own, own) for own in replicas),  # with context parallelism
        ((own,) for own in alone),
        ((own,) for own in tensors),
        ((own, (own[0], own[-1]), own[:1]) for own in pipelines),  # and its embeddings
        ((own,) for own in tensors),
        ((own,) for own in alone),  # expert parallelism
        ((own,) for own in tensors),
        ((own,) for own in tensors),
        ((own, own) for own in replicas),
    ]
    return [
        (10 * number + line, members)
        for number, loop in enumerate(loops, 1)
        for turn in loop
        for line, members in enumerate(turn)
    ]


@cache
def _phases(size, per_host, rank):
    """As the collector saves them. Folding is slow, so ranks share a few kinds of start-up."""
    events = [{"name": "init_process_group", "state": state} for state in ("began", "ended")]
    for ordinal, (line, members) in enumerate(megatron_groups(size, per_host), 1):
        call = {"ordinal": ordinal, "ranks": fold(members), "local": False, "site": line}
        events.append({"name": "new_group", "state": "began", **call})
        events += [None] * (rank in members)
        events.append({"name": "new_group", "state": "ended", "site": 0})
    events = [Event("phase" if data else "alive", EPOCH, json.dumps(data or {})) for data in events]
    starts = range(0, len(events), _EVENTS_PER_BATCH)
    batches = (with_new_groups_folded(events[at : at + _EVENTS_PER_BATCH]) for at in starts)
    return [event for batch in batches for event in batch if event.name != "alive"]


@cache
def _source():
    functions = [
        {"file": file, "name": name, "line": line, "code": f"def {name}():" + "\n    step()" * 9}
        for file, line, name in _STACK
    ]
    digest = Event("source", EPOCH, {"file": "/job/train.py", "digest": "6efc782da8e04801"})
    return [digest, *(Event("function", EPOCH, json.dumps(data)) for data in functions)]


def stall_events(rank, since_ns, until_ns):
    """The collector's signs of life, and the snapshots of a rank that waits for its device."""
    times = range(since_ns + SECOND + rank, until_ns, SECOND)
    events = [Event("alive", time, json.dumps({"polled_ns": time})) for time in times]
    threads = [{"name": name, "stack": _STACK} for name in ("python", "autograd", "pin_memory")]
    sockets = [["connected", f"10.0.0.1:{rank + n}", f"10.0.0.2:{n}"] for n in range(20)]
    for time in times[30::20]:
        seen = {"round": time, "state": "running", "cpu": 1.0, "quiet_ns": time - since_ns}
        own = {"threads": threads, "sockets": sockets, "native": [["cuStreamSync", "libcuda.so.1"]]}
        events.append(Event("snapshot", time, json.dumps({**seen, **own})))
    return events
