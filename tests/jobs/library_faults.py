"""Jobs on the stand-in libraries: library_faults.py nccl|hccl SCENARIO [RANK AT FAULT]"""

import ctypes
import os
import signal
import sys
import time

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


def all_await_a_message():
    comm = warmed_up()
    library.recv(comm, (RANK - 1) % WORLD_SIZE)


def stopped():
    comm = warmed_up()
    if AT_FAULT:
        os.kill(os.getpid(), signal.SIGSTOP)
    queue_ahead(comm)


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


def other_size_in_init():
    library.init(size=WORLD_SIZE + AT_FAULT)


def crossed_inits():
    for name in ("second", "first") if AT_FAULT else ("first", "second"):
        library.init(name)


def skips_second_init():
    comm = warmed_up()
    if not AT_FAULT:
        library.init("second")
    library.all_reduce(comm)


def exits_early():
    comm = warmed_up()
    if not AT_FAULT:
        queue_ahead(comm)


def crashes():
    comm = warmed_up()
    if AT_FAULT:
        os.kill(os.getpid(), signal.SIGSEGV)
    queue_ahead(comm)


def stuck_before_send():
    comm = warmed_up()
    if AT_FAULT:
        library.kernel(-1)
    for _ in range(40):
        (library.recv if RANK % 2 else library.send)(comm, RANK ^ 1)


def stuck_behind_many():
    """The second communicator's call lies behind more calls than the analyser keeps."""
    pair, world = library.init(f"pair{RANK // 2}", 2, RANK % 2), library.init()
    if AT_FAULT:
        library.kernel(-1)
    queue_ahead(pair, 50)
    library.all_reduce(world)


def stuck_everywhere():
    comm = warmed_up()
    library.kernel(-1)
    queue_ahead(comm)


def aborts():
    """As a watchdog does. The stream then runs on, through the marks behind the stuck call."""
    comm = warmed_up()
    if AT_FAULT:
        signal.pause()
    library.all_reduce(comm)
    time.sleep(2.5)
    library.lib.ncclCommAbort(comm)
    library.synchronize()
    sys.exit(1)


def watchdog_ends_it():
    stuck_kernel()
    time.sleep(5 if RANK == 0 else 600)
    os.abort()


def peers_notice_a_kill():
    comm, state = warmed_up(), ctypes.c_int()
    if AT_FAULT:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    while state.value == 0:
        time.sleep(0.01)
        library.lib.ncclCommGetAsyncError(comm, ctypes.byref(state))
    os.abort()


def init_fails():
    if AT_FAULT:
        os.environ["STAND_IN_FAIL"] = f"{library.init_name}:0"
    library.init()


def config_twin():
    """A healthy job in which one rank calls the twin."""
    comm = warmed_up()
    if AT_FAULT:
        size = ctypes.c_size_t(8)
        library.lib.ncclAllReduceConfig(None, None, size, 7, 0, comm, library.stream, b"config")
    else:
        library.all_reduce(comm)
    library.synchronize()
    assert library.lib.ncclCommSuspend(comm, 1) == library.lib.ncclCommResume(comm) == 0


def never_suspends():
    comm = warmed_up()
    if not AT_FAULT:
        library.lib.ncclCommSuspend(comm, 1)


def stuck_before_replay():
    comm, model = warmed_up(), ctypes.c_void_p()
    library.capture(True)
    library.all_reduce(comm)
    library.lib.aclmdlRICaptureEnd(library.stream, ctypes.byref(model))
    for replay in range(1, 6):
        if AT_FAULT and replay == 3:
            library.kernel(-1)
        library.lib.aclmdlRIExecuteAsync(model, library.stream)
        library.synchronize()


def many_calls():
    """For several polls, so that events are used again."""
    comm = warmed_up()
    for _ in range(30):
        queue_ahead(comm)
        library.synchronize()
        time.sleep(0.02)
    library.destroy(comm)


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
    library.capture(True)
    library.all_reduce(comm)
    library.capture(False)
    signal.pause()


globals()[sys.argv[2]]()
library.synchronize()
