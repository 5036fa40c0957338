"""A job that runs to its end on a simulated clock, with noise, slow ranks and skewed clocks."""

import numpy as np

from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import Layer, Op
from support.synthetic import EPOCH, MILLISECOND, Rank

TRANSFER_NS = 2 * MILLISECOND


class PacedJob:
    def __init__(self, size, seed=0, per_host=2, ahead_ns=None):
        self.random = np.random.default_rng(seed)
        self.ahead = [(ahead_ns or {}).get(rank // per_host, 0) for rank in range(size)]
        self.ranks = [
            Rank(rank, size, f"node{rank // per_host}", EPOCH + self.ahead[rank], run="paced")
            for rank in range(size)
        ]
        self._steps = 0

    def work(self, milliseconds, noise=0.05, extra=None):
        for rank in self.ranks:
            own = milliseconds * self.random.lognormal(0, noise) + (extra or {}).get(rank.rank, 0)
            rank.now += int(own * MILLISECOND)

    def meet(self, members=None, group="0", **fields):
        """The members leave together, give or take 50 microseconds."""
        members = self.ranks if members is None else [self.ranks[rank] for rank in members]
        last = max(rank.now - self.ahead[rank.rank] for rank in members)
        for rank in members:
            index = rank.block(group=group, **fields)
            rank.now = (
                last + self.ahead[rank.rank] + TRANSFER_NS + int(self.random.integers(50_000))
            )
            rank.finish(index)

    def step(self):
        self._steps += 1
        for rank in self.ranks:
            times = {"issued_ns": rank.now, "done_ns": rank.now}
            rank.calls.append(
                Call(len(rank.calls) + 1, seq=self._steps, layer=Layer.HOST, op=Op.STEP, **times)
            )

    def train(self, steps, noise=0.05, extra=None):
        for _ in range(steps):
            self.work(20, noise, extra)
            self.meet(count=250_000, line=20)
            self.work(5, noise)
            self.meet(count=1, line=30)
            self.step()
        return self

    def end(self):
        for rank in self.ranks:
            rank.exit()
        return self.ranks
