"""Jobs on the stand-in libraries: library_faults.py nccl|hccl SCENARIO [RANK AT FAULT]"""

import ctypes
import signal
import sys

from library_binding import RANK, WORLD_SIZE, load

library = load(sys.argv[1])
AT_FAULT = sys.argv[3:4] == [str(RANK)]


def warmed_up():
    comm = library.init()
    for _ in range(3):
        library.all_reduce(comm)
    library.synchronize()
    return comm


def queue_ahead(comm, calls=20):
    for _ in range(calls):
        library.all_reduce(comm)


def healthy():
    comm = warmed_up()
    values = (ctypes.c_float * 2)(RANK, 1)
    library.kernel(30 if AT_FAULT else 0)
    assert library.all_reduce(comm, 2, values) == 0
    library.group("Start")
    library.send(comm, (RANK + 1) % WORLD_SIZE)
    library.recv(comm, (RANK - 1) % WORLD_SIZE)
    library.group("End")
    if RANK == 0:
        library.all_reduce(comm, 0)
    if pair := library.subset(comm, [WORLD_SIZE - 1, 0]):
        library.all_gather(pair)
    library.synchronize()
    assert list(values) == [sum(range(WORLD_SIZE)), WORLD_SIZE]
    library.destroy(comm)


def size_mismatch():
    comm = warmed_up()
    library.all_reduce(comm, 16 if AT_FAULT else 8)
    queue_ahead(comm)


def missing_rank():
    comm = warmed_up()
    if AT_FAULT:
        signal.pause()
    queue_ahead(comm)


def stuck_kernel():
    comm = warmed_up()
    if AT_FAULT:
        library.kernel(-1)
    queue_ahead(comm)


def dead_link():
    """Run it with STAND_IN_CUT=6."""
    queue_ahead(warmed_up())


def crossed_groups():
    comms = [warmed_up(), library.init("second")]
    for comm in reversed(comms) if AT_FAULT else comms:
        library.all_reduce(comm)


def all_receive_first():
    comm = warmed_up()
    library.recv(comm, (RANK - 1) % WORLD_SIZE)
    library.send(comm, (RANK + 1) % WORLD_SIZE)


def never_enters_init():
    if AT_FAULT:
        signal.pause()
    library.init()


def never_enters_subset():
    comm = warmed_up()
    if AT_FAULT:
        signal.pause()
    library.subset(comm, list(range(1, WORLD_SIZE)))
    signal.pause()


def captured():
    comm = warmed_up()
    library.capture(True)
    library.all_reduce(comm)
    library.init("made-during-capture")
    library.group("Start")
    library.all_gather(comm)
    library.group("End")
    library.capture(False)
    library.all_reduce(comm)
    library.synchronize()
    signal.pause()


def many_devices():
    comms = library.init_all(3)
    streams = [library.new_stream() for _ in comms]
    library.group("Start")
    for place, comm in enumerate(comms):
        library.stream = streams[place]
        library.all_reduce(comm)
        library.send(comm, (place + 1) % 3, count=place + 1)
        library.recv(comm, (place - 1) % 3, count=(place - 1) % 3 + 1)
    library.group("End")
    for library.stream in streams:
        library.synchronize()


globals()[sys.argv[2]]()
library.synchronize()
