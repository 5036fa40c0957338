"""Plants one fault in a random multi-group schedule, plays it out, and checks the verdict."""

import random
from dataclasses import dataclass, replace

import pytest

from pytracer.trace.vocabulary import Dtype, Op, ReduceOp
from support.synthetic import Rank, report_of

SEEDS = range(40)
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
        fields["line"] = self.random.randint(1, 50)  # call sites may differ
        self.programs[rank].append(Step(group, op, tuple(fields.items())))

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


@pytest.mark.parametrize("seed", SEEDS)
def test_no_fault_is_found_where_none_was_planted(seed):
    assert Schedule(seed).verdict().kind == "healthy"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_running_job_is_not_accused_at_any_instant(seed):
    schedule = Schedule(seed)
    halts = {r: schedule.random.randrange(len(steps)) for r, steps in enumerate(schedule.programs)}

    ranks, _ = schedule.play(halts)

    assert report_of(ranks).verdict.kind == "healthy"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wrong_argument_is_found_at_its_position(seed):
    schedule = Schedule(seed)
    rank, index = schedule.pick(lambda step: step.op in OPS and step.op != Op.BARRIER)
    step = schedule.programs[rank][index]
    changes = [{"count": 1000}, {"dtype": Dtype.INT32}]
    if step.op in (Op.ALL_REDUCE, Op.REDUCE_SCATTER):
        changes.append({"reduce_op": ReduceOp.MAX})
    if step.op == Op.BROADCAST:
        changes.append({"peer": (dict(step.fields)["peer"] + 1) % 3})
    schedule.change(rank, index, **schedule.random.choice(changes))
    earlier = schedule.programs[rank][: index + 1]
    position = sum(s.group == step.group and s.op.is_collective for s in earlier)

    verdict = schedule.verdict()

    assert (verdict.kind, verdict.culprits) == ("mismatch", (rank,))
    assert (verdict.group.name, verdict.seq) == (step.group, position)


@pytest.mark.parametrize("seed", SEEDS)
def test_wrong_splits_are_found(seed):
    schedule = Schedule(seed)
    rank, index = schedule.pick(lambda step: step.op == Op.ALL_TO_ALL)
    splits = dict(schedule.programs[rank][index].fields)["splits"]
    half = len(splits) // 2
    schedule.change(rank, index, splits=(*splits[:half], *(count + 1 for count in splits[half:])))

    verdict = schedule.verdict()

    assert (verdict.kind, verdict.culprits) == ("mismatch", (rank,))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["missing_rank", "rank_died"])
def test_a_rank_that_stops_is_found_through_any_chain_of_waits(seed, kind):
    schedule = Schedule(seed)
    rank, index = schedule.pick()

    verdict = schedule.verdict({rank: index}, dies=rank if kind == "rank_died" else None)

    assert (verdict.kind, verdict.culprits) == (kind, (rank,))


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.parametrize("fault", ["skip", "swap"])
def test_a_skipped_or_reordered_call_never_blames_another_rank(seed, fault):
    schedule = Schedule(seed)
    rank, index = schedule.pick(
        lambda step: step.fields and step.op in OPS and step.op != Op.BARRIER
    )
    program = schedule.programs[rank]
    if fault == "skip":
        del program[index]
    else:
        program[index], program[index + 1] = program[index + 1], program[index]

    verdict = schedule.verdict()

    _, finished = schedule.play()
    harmless = fault == "swap" and len(finished) == schedule.size
    assert verdict.kind in ("mismatch", "deadlock") or (harmless and verdict.kind == "healthy")
    assert verdict.culprits in ((rank,), ())
