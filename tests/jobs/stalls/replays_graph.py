"""Records one call as captured in a graph, and is then silent, as a job that replays it is."""

import sys
import time

from pytracer.capture import native
from pytracer.trace.vocabulary import Flag, Layer, Op

recorder = native.library()
native.event("rank", rank=0, world_size=1)
native.event("group", id=recorder.pytracer_new_group(), key="0", ranks="0", index=0)
call = native.new_call(Layer.NCCL, Op.ALL_REDUCE, 0)
call.flags = Flag.CAPTURED
recorder.pytracer_begin(call)
time.sleep(float(sys.argv[1]))
