"""Ranks that each record 1,000 collectives a second, as the hook would for gloo, without torch.

Eight real gloo ranks cannot reach that rate on two cores.
"""

import os
import sys
import time

from pytracer.capture import native
from pytracer.trace.vocabulary import Dtype, Flag, Layer, Mark, Op

RANKS, SECONDS = map(int, sys.argv[1:])


def be_rank(rank, began):
    recorder = native.library()
    native.event("rank", rank=rank, world_size=RANKS)
    group = recorder.pytracer_new_group()
    place = {"ranks": f"0-{RANKS - 1}", "size": RANKS, "index": rank}
    native.event("group", id=group, key="0", backend="gloo", **place)
    call = native.new_call(Layer.TORCH, Op.ALL_REDUCE, group)
    call.flags, call.dtype = Flag.WATCHED, Dtype.FLOAT32
    for number in range(1000 * SECONDS):
        if number % 5 == 0:
            time.sleep(max(0, began + number / 1000 - time.monotonic()))
        call.count_in = call.count_out = 1 + number % 20
        id_ = recorder.pytracer_begin(call)
        for mark in (Mark.RETURNED, Mark.WAIT_BEGAN, Mark.WAIT_ENDED):
            recorder.pytracer_mark(id_, mark, 1)


start = time.monotonic()
for rank in range(RANKS):
    if os.fork() == 0:
        be_rank(rank, start)
        sys.exit()
print(os.getpid(), flush=True)
sys.exit(any([os.wait()[1] for _ in range(RANKS)]))  # noqa: C419 (every child is waited for)
