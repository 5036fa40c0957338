"""Random programs for many ranks and groups, and a player that turns them into traces."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from pytracer.trace.vocabulary import Op
from support.synthetic import Rank, report_of

OPS = (Op.ALL_REDUCE, Op.BROADCAST, Op.ALL_GATHER, Op.REDUCE_SCATTER, Op.BARRIER, Op.GATHER)


@dataclass(frozen=True)
class Step:
    group: str
    op: Op
    fields: tuple


class Schedule:
    """One global order, so the healthy job cannot deadlock. Every group has three ranks or more."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.size = rng.randint(4, 12)
        self.groups = {"0": list(range(self.size))}
        for name in "abcd"[: rng.randint(1, 4)]:
            self.groups[name] = sorted(rng.sample(range(self.size), rng.randint(3, self.size)))
        self.programs = [[] for _ in range(self.size)]
        for _ in range(rng.randint(10, 40)):
            rng.choice([self._collective, self._collective, self._exchange, self._message])()
        for program in self.programs:
            program.append(Step("0", Op.BARRIER, ()))

    def _add(self, rank, group, op, **fields):
        fields["line"] = self._line(op)
        self.programs[rank].append(Step(group, op, tuple(fields.items())))

    def _line(self, op):
        return self.random.randint(1, 50)  # call sites may differ

    def _collective(self):
        name, op = self.random.choice(list(self.groups)), self.random.choice(OPS)
        members, count = self.groups[name], self.random.randint(1, 999)
        root = self.random.randrange(len(members)) if op in (Op.BROADCAST, Op.GATHER) else -1
        for index, rank in enumerate(members):
            root_only = (
                {"count_out": count * len(members) * (index == root)} if op == Op.GATHER else {}
            )
            self._add(rank, name, op, count=count, peer=root, **root_only)

    def _exchange(self):
        name = self.random.choice(list(self.groups))
        members = self.groups[name]
        matrix = [[self.random.randint(0, 9) for _ in members] for _ in members]
        for index, rank in enumerate(members):
            sent, expected = matrix[index], [row[index] for row in matrix]
            totals = {"count_in": sum(sent), "count_out": sum(expected)}
            self._add(rank, name, Op.ALL_TO_ALL, splits=(*sent, *expected), **totals)

    def _message(self):
        sender, receiver = self.random.sample(range(self.size), 2)
        details = {"count": self.random.randint(1, 99), "tag": self.random.randint(0, 2)}
        self._add(sender, "0", Op.SEND, peer=receiver, **details)
        self._add(receiver, "0", Op.RECV, peer=sender, **details)

    def pick(self, wanted=lambda step: True):
        """A rank, and the index of one of its steps."""
        places = [
            (r, i)
            for r, steps in enumerate(self.programs)
            for i, s in enumerate(steps)
            if wanted(s)
        ]
        return (
            self.random.choice(places) if places else pytest.skip("this schedule has no such step")
        )

    def change(self, rank, index, **fields):
        step = self.programs[rank][index]
        self.programs[rank][index] = replace(
            step, fields=tuple({**dict(step.fields), **fields}.items())
        )

    def play(self, halts=None):
        """Runs until nothing moves. As on gloo, calls of one op pass whatever their arguments."""
        halts = halts or {}
        ranks = [Rank(rank, self.size, host=f"node{rank % 3}") for rank in range(self.size)]
        for rank in ranks:
            for name in list(self.groups)[1:]:
                rank.join(name, self.groups[name])
        done, held = [0] * self.size, {}
        while True:
            for r, rank in enumerate(ranks):
                if r not in held and done[r] < halts.get(r, len(self.programs[r])):
                    step = self.programs[r][done[r]]
                    held[r] = step, rank.block(step.op, group=step.group, **dict(step.fields))
            ready = [r for r in held if self._can_finish(r, held)]
            if not ready:
                break
            for r in ready:
                ranks[r].finish(held.pop(r)[1])
                done[r] += 1
        return ranks, [r for r in range(self.size) if done[r] == len(self.programs[r])]

    def _can_finish(self, rank, held):
        step, fields = held[rank][0], dict(held[rank][0].fields)
        if not step.op.is_point_to_point:
            peers = (held.get(peer, (None,))[0] for peer in self.groups[step.group])
            return all(peer and (peer.group, peer.op) == (step.group, step.op) for peer in peers)
        other = held.get(fields["peer"], (None,))[0]
        if other is None or {other.op, step.op} != {Op.SEND, Op.RECV}:
            return False
        return (dict(other.fields)["peer"], dict(other.fields)["tag"]) == (rank, fields["tag"])

    def verdict(self, halts=None, dies=None):
        ranks, finished = self.play(halts)
        for rank in ranks:
            if rank.rank in finished:
                rank.exit()
            elif rank.rank == dies:
                rank.exit(9, "signal")
            else:
                rank.pass_time(60)
                rank.exit(15, "signal")
        return report_of(ranks).verdict


class Grid(Schedule):
    """A training loop under tensor, pipeline and data parallelism: small groups, like calls."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        shape = rng.choice([2, 3]), rng.choice([1, 2, 3]), rng.choice([1, 2, 2, 4])
        self._places = list(itertools.product(*map(range, shape)))  # replica, stage, shard
        self.size = len(self._places)
        self.groups = {"0": list(range(self.size))}
        self.programs = [[] for _ in range(self.size)]
        layers = [rng.randint(1, 3) for _ in range(shape[1])]
        buckets = [rng.choice([500, 500, 700]) for _ in range(rng.randint(1, 3))]
        for _ in range(rng.randint(1, 4)):
            for rank in range(self.size):
                self._train_step(rank, shape, layers, buckets)

    def _line(self, op):
        return op.value

    def _train_step(self, rank, shape, layers, buckets):
        stage, shards = self._places[rank][1], shape[2]
        for direction in (1, -1):
            if 0 <= stage - direction < shape[1]:
                self._add(rank, "0", Op.RECV, peer=rank - direction * shards, tag=0, count=64)
            for _ in range(layers[stage] if shards > 1 else 0):
                self._add(rank, self._along(2, rank), Op.ALL_REDUCE, count=64)
            if 0 <= stage + direction < shape[1]:
                self._add(rank, "0", Op.SEND, peer=rank + direction * shards, tag=0, count=64)
        for count in buckets:
            self._add(rank, self._along(0, rank), Op.ALL_REDUCE, count=count + stage)
        self._add(rank, "0", Op.ALL_REDUCE, count=1)

    def _along(self, axis, rank):
        def line(place):
            return place[:axis] + place[axis + 1 :]

        own = line(self._places[rank])
        name = f"{axis}{own}"
        self.groups[name] = [r for r, place in enumerate(self._places) if line(place) == own]
        return name
