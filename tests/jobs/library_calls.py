"""Healthy jobs that use each entry point: library_calls.py nccl|hccl SCENARIO"""

import ctypes
import os
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from library_binding import RANK, WORLD_SIZE, UniqueId, load

library = load(sys.argv[1])
lib = library.lib
NEXT, PREVIOUS = (RANK + 1) % WORLD_SIZE, (RANK - 1) % WORLD_SIZE
IN_PROGRESS = 7


class NcclConfig(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("magic", c_uint32), ("version", c_uint32), ("blocking", c_int))


class HcclMessage(ctypes.Structure):
    _fields_ = (
        ("is_receive", c_int),
        ("buffer", c_void_p),
        ("count", c_uint64),
        ("type", c_int),
        ("peer", c_uint32),
    )


def counts(values):
    return (c_uint64 * len(values))(*values)


def ring_exchange(comm):
    library.group("Start")
    library.send(comm, NEXT, 3)
    library.group("Start")
    library.recv(comm, PREVIOUS, 3)
    library.group("End")
    return library.group("End")


def nccl_collectives():
    comm, half, byte, maximum = library.init(), 6, 1, 2
    for name, *arguments in (
        ("AllReduce", None, None, 5, half, maximum),
        ("Reduce", None, None, 6, half, 0, 1),
        ("Broadcast", None, None, *((14, byte) if RANK else (7, half)), 2),
        ("Bcast", None, 8, half, 1),
        ("AllGather", None, None, 9, half),
        ("ReduceScatter", None, None, 10, half, 5),
        ("AlltoAll", None, None, 11, half),
        ("Gather", None, None, 12, half, 0),
        ("Scatter", None, None, 13, half, 1),
    ):
        assert library.call(name, comm, *arguments) == 0
    assert ring_exchange(comm) == 0
    if RANK == 0:  # none of these reaches a peer
        assert library.all_reduce(comm, 0) == 0
        assert library.call("AllReduce", comm, None, None, 1, 99, 0) == 4
        library.group("Start")
        library.all_gather(comm)
        assert lib.ncclGroupSimulateEnd(None) == 0
    assert library.group("End") == 5
    library.all_reduce(comm, 1)


def hccl_collectives():
    comm, half, maximum = library.init(), 3, 2
    shares, matrix = counts([1, 2, 3]), counts(range(9))
    sent, received = counts(matrix[3 * RANK : 3 * RANK + 3]), counts(matrix[RANK::3])
    messages = (HcclMessage * 2)((0, None, 4, half, NEXT), (1, None, 4, half, PREVIOUS))
    for name, *arguments in (
        ("AllReduce", None, None, 5, half, maximum),
        ("Reduce", None, None, 6, half, 0, 1),
        ("Broadcast", None, 7, half, 2),
        ("AllGather", None, None, 9, half),
        ("ReduceScatter", None, None, 10, half, 0),
        ("AlltoAll", None, 11, half, None, 11, half),
        ("Scatter", None, None, 13, half, 1),
        ("AllGatherV", None, RANK + 1, None, shares, None, half),
        ("ReduceScatterV", None, shares, None, None, RANK + 1, half, 0),
        ("AlltoAllV", None, sent, None, half, None, received, None, half),
        ("AlltoAllVC", None, matrix, half, None, half),
        ("Barrier",),
        ("BatchSendRecv", messages, 2),
    ):
        assert library.call(name, comm, *arguments) == 0
    assert ring_exchange(comm) == 0
    if RANK == 0:
        assert library.all_reduce(comm, 0) == 0
    library.all_reduce(comm, 1)


def made_by(function, *arguments):
    """`...` stands for the place of the new handle."""
    comm = c_void_p()
    assert function(*(byref(comm) if own is ... else own for own in arguments)) == 0
    return comm


def use(comms):
    """The count tells the test which communicator is which."""
    for count, comm in enumerate(comms, 1):
        if comm:
            library.all_reduce(comm, count)
    library.synchronize()
    for comm in filter(None, comms):
        assert library.destroy(comm) == 0


def nccl_communicators():
    world, backwards = library.init(), WORLD_SIZE - 1 - RANK
    ids = (UniqueId * 2)(UniqueId(b"scalable"))
    comms = [
        world,
        made_by(lib.ncclCommInitRankConfig, ..., 3, UniqueId(b"config"), backwards, None),
        made_by(lib.ncclCommInitRankScalable, ..., 3, RANK, 2, ids, None),
        library.subset(world, [2, 0]),
        library.subset(world, [1, 2]),
        RANK != 1 and made_by(lib.ncclCommShrink, world, (c_int * 1)(1), 1, ..., None, 0),
    ]
    parent, joined = (comms[-1], None) if RANK != 1 else (None, byref(UniqueId(b"grown")))
    comms.append(made_by(lib.ncclCommGrow, parent, 3, joined, -1 if parent else 2, ..., None))
    assert lib.ncclCommFinalize(world) == 0
    use(comms)


def hccl_communicators():
    world, backwards = library.init(), WORLD_SIZE - 1 - RANK
    table = Path(os.environ["STAND_IN_DIR"], f"table{RANK}.json")
    table.write_text(" ".join(f'{{"rank_id": "{rank}"}}' for rank in range(WORLD_SIZE)))
    start = b"".join(map(bytes, (c_uint64(160), c_uint32(0xF0F0F0F0), c_uint32(2)))) + bytes(16)
    config, root = start + b"named".ljust(128, b"\0"), library.root_info
    use(
        [
            world,
            made_by(lib.HcclCommInitRootInfoConfig, 3, root("config"), backwards, config, ...),
            made_by(lib.HcclCommInitRootInfoScalable, 3, 1, root("many"), RANK, 0, config, ...),
            library.subset(world, [2, 0]),
            library.subset(world, [1, 2]),
            made_by(lib.HcclCommInitClusterInfo, bytes(table), RANK, ...),
            made_by(lib.HcclCommInitClusterInfoConfig, bytes(table), RANK, config, ...),
        ]
    )


def poll(comm):
    state = c_int(IN_PROGRESS)
    while state.value == IN_PROGRESS:
        time.sleep(0.001)
        assert lib.ncclCommGetAsyncError(comm, byref(state)) == 0
    assert state.value == 0


def non_blocking():
    world, child, config = c_void_p(), c_void_p(), byref(NcclConfig(blocking=0))
    arguments = (byref(world), WORLD_SIZE, UniqueId(b"world"), RANK, config)
    assert lib.ncclCommInitRankConfig(*arguments) == IN_PROGRESS
    poll(world)
    assert library.all_reduce(world, 1) == IN_PROGRESS
    poll(world)
    assert ring_exchange(world) == IN_PROGRESS
    poll(world)
    assert lib.ncclCommSplit(world, 0, -RANK, byref(child), None) == 0
    poll(world)
    library.all_reduce(child, 2)


def many_devices():
    comms = library.init_all(3)
    streams = [library.new_stream() for _ in comms]
    library.group("Start")
    for library.stream, comm in zip(streams, comms, strict=True):
        library.all_reduce(comm)
    library.group("End")
    for library.stream in streams:
        library.synchronize()
    for comm in comms:
        library.destroy(comm)


def late_start():
    """Run it without preloading."""
    comm = library.init()
    for _ in range(3):
        library.all_reduce(comm)
    if RANK == 0:
        library.all_reduce(comm)
    import pytracer.auto  # noqa: F401

    again = load(sys.argv[1])
    again.stream = library.stream
    for _ in range(1 if RANK == 0 else 2):
        again.all_reduce(comm)


globals()[sys.argv[2]]()
library.synchronize()
