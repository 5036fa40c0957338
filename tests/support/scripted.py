"""Runs a short program once for each rank, without torch, and writes what it did as traces."""

import hashlib
import sys
from functools import partial

from pytracer.trace.calls import Call, Calls
from pytracer.trace.process import Event, Header, Process
from pytracer.trace.vocabulary import Flag, Landmark, Layer, Op
from pytracer.trace.write import write_process

RANKS = 3
FILE = "/job/train.py"
MILLISECOND = 1_000_000


class _Rank:
    def __init__(self, rank, odd_step, slow):
        self.rank, self.odd_step, self.slow = rank, odd_step, slow
        self.calls, self.sites, self.now = [], {}, 10**18
        self.counts = {Layer.TORCH: 0, Layer.HOST: 0}

    def add(self, op, tag=0):
        frames, frame = [], sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_filename == FILE:
                frames.insert(0, (frame.f_lineno, frame.f_code.co_name))
        layer = Layer.TORCH if op <= Op.COALESCED else Layer.HOST
        self.counts[layer] += op != Op.LANDMARK
        self.now += MILLISECOND * (191 if (op, tag) == self.slow else 1)
        where = {"site": self.sites.setdefault(tuple(frames), len(self.sites) + 1), "thread": 1}
        where |= {"group": 0 if layer == Layer.TORCH else -1, "seq": self.counts[layer]}
        times = dict.fromkeys(("issued_ns", "returned_ns", "done_ns"), self.now)
        self.calls.append(Call(op=op, tag=tag, layer=layer, flags=Flag.WATCHED, **where, **times))

    def batches(self, count):
        for step in range(1, count + 1):
            self.add(Op.LANDMARK, Landmark.BATCH)
            yield step
        self.add(Op.LANDMARK, Landmark.DATA_END)

    def backward(self):
        self.add(Op.LANDMARK, Landmark.BACKWARD)
        self.add(Op.ALL_REDUCE)

    def is_odd(self, step):
        is_odd = step == self.odd_step
        self.odd_step = None if is_odd else self.odd_step
        return is_odd

    def raise_if_odd(self, step):
        if self.is_odd(step):
            raise OSError

    def run(self, program):
        names = {str(op): partial(self.add, op) for op in Op}
        names |= {name: getattr(self, name) for name in dir(self)}
        names["forward"] = partial(self.add, Op.LANDMARK, Landmark.FORWARD)
        exec(compile(program, FILE, "exec"), names | {"optimizer_step": names["step"]})

    def events(self, program):
        group = {"id": 0, "key": "0", "ranks": "0-2", "index": self.rank}
        yield "rank", {"rank": self.rank, "world_size": RANKS}
        yield "group", {**group, "description": "default_pg", "backend": "gloo"}
        yield "process", {"affinity": str(self.rank)}
        yield "source", {"file": FILE, "digest": hashlib.sha256(program.encode()).hexdigest()}
        for name in ("<module>", "train"):
            yield "function", {"file": FILE, "name": name, "line": 1, "code": program}
        for frames, id_ in self.sites.items():
            new = [[line, FILE, line, name] for line, name in frames]
            yield "site", {"id": id_, "frames": [line for line, _ in frames], "new_frames": new}
        yield "exit", {"how": "exit", "code": 0, "by": "self"}


def scripted_job(directory, program, odd=None, odd_step=None, slow=None):
    """`is_odd(step)` is true once, on the rank `odd`. Reaching `slow` takes 190 ms longer."""
    directory.mkdir(exist_ok=True)
    for rank in (_Rank(n, odd_step if n == odd else None, slow) for n in range(RANKS)):
        rank.run(program)
        events = [Event(name, rank.now, data) for name, data in rank.events(program)]
        header = Header("trace", "node01", rank.rank + 1, 10**18)
        process = Process("", header, events, Calls.of(rank.calls))
        write_process(directory / f"rank{rank.rank}.arrow", process)
    return directory
