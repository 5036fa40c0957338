"""Records as many calls as each line of input says, straight into the recorder, without torch."""

import sys

import pytracer
from pytracer.capture import native
from pytracer.trace.vocabulary import Flag, Layer, Mark, Op

pytracer.start()
recorder = native.library()
native.event("rank", rank=0, world_size=1)
native.event("group", id=recorder.pytracer_new_group(), key="0", ranks="0", index=0)
call = native.new_call(Layer.TORCH, Op.BARRIER, 0)
call.flags = Flag.WATCHED
pending = 0
for line in sys.stdin:
    for _ in range(int(line)):
        recorder.pytracer_mark(pending, Mark.DONE, 0)
        pending = recorder.pytracer_begin(call)
    print("done", flush=True)
recorder.pytracer_mark(pending, Mark.DONE, 0)
