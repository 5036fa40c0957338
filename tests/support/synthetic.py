"""Builds traces by hand, for shapes of job that two cores cannot run."""

from collections import Counter
from functools import lru_cache

from msgspec.structs import replace

from pytracer.api import diagnose_trace
from pytracer.common.ranges import fold
from pytracer.trace.calls import Call, Calls
from pytracer.trace.process import Event, Header, Process
from pytracer.trace.trace import Trace
from pytracer.trace.vocabulary import Dtype, Flag, Layer, Op, ReduceOp
from pytracer.trace.write import encode_batch, encode_prelude

EPOCH = 1_700_000_000 * 10**9
MILLISECOND = 10**6
_folded = lru_cache(fold)


class Rank:
    """One rank's story, told in order. Each call takes a millisecond."""

    def __init__(self, rank, world_size, host="node0", start_ns=EPOCH, run="", store="29500"):
        self.rank, self.now = rank, start_ns
        self.header = Header("trace", host, 1000 + rank, start_ns, run)
        self.events, self.calls = [], []
        self._groups, self._positions, self._sites = {}, Counter(), {}
        self.event("rank", rank=rank, world_size=world_size, store=store)
        self.join("0", range(world_size), description="default_pg")

    def event(self, name, /, **data):
        self.events.append(Event(name, self.now, data))

    def join(self, name, members, **details):
        members = members if isinstance(members, range) else tuple(members)
        if self.rank in members:
            id_ = self._groups[name] = len(self._groups)
            place = {
                "ranks": _folded(members),
                "size": len(members),
                "index": members.index(self.rank),
            }
            self.event(
                "group", id=id_, key=name, name=name, **{"backend": "gloo", **place, **details}
            )

    def group_id(self, name):
        return self._groups[name]

    def issue(self, op=Op.ALL_REDUCE, count=8, group="0", line=10, **fields):
        """Leaves the call open, with nobody waiting on it."""
        channel = (op, fields.get("peer"), fields.get("tag", 0)) if op.is_point_to_point else ()
        self._positions[group, channel] += 1
        reduces = op in (Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER)
        defaults = {
            "call": len(self.calls) + 1,
            "seq": self._positions[group, channel],
            "group": self._groups[group],
            "count_in": count,
            "count_out": count,
            "dtype": Dtype.FLOAT32,
            "reduce_op": ReduceOp.SUM if reduces else ReduceOp.NONE,
            "flags": Flag.WATCHED,
            "site": self._site(line),
            "issued_ns": self.now,
            "returned_ns": self.now,
        }
        self.calls.append(Call(op=op, **{**defaults, **fields}))
        self.now += MILLISECOND
        return len(self.calls) - 1

    def update(self, index, **fields):
        self.calls[index] = replace(self.calls[index], **fields)

    def block(self, *arguments, **fields):
        index = self.issue(*arguments, **fields)
        self.update(index, wait_began_ns=self.calls[index].issued_ns)
        return index

    def finish(self, index):
        self.update(index, done_ns=self.now, wait_ended_ns=self.now)

    def call(self, *arguments, **fields):
        self.finish(self.block(*arguments, **fields))

    def fail(self, index, text):
        self.finish(index)
        self.update(index, error=-1)
        self.event("error", call=self.calls[index].call, text=text)

    def step(self):
        self._positions["steps"] += 1
        place = {"call": len(self.calls) + 1, "seq": self._positions["steps"]}
        times = {"issued_ns": self.now, "done_ns": self.now}
        self.calls.append(Call(layer=Layer.HOST, op=Op.STEP, **place, **times))

    def pass_time(self, seconds):
        self.now += int(seconds * 1e9)
        self.event("alive")

    def exit(self, code=0, how="exit", by="parent"):
        self.event("exit", how=how, code=code, by=by)

    def raises(self, text):
        self.event("exception", text=text, stack=[["train.py", 99, "main"]])
        self.exit(1)

    def process(self):
        return Process(f"rank{self.rank}", self.header, self.events, Calls.of(self.calls), self.now)

    def _site(self, line):
        if line not in self._sites:
            id_ = self._sites[line] = len(self._sites) + 1
            self.event("site", id=id_, frames=[id_], new_frames=[[id_, "train.py", line, "main"]])
        return self._sites[line]


def world(size, healthy_calls=3, **options):
    ranks = [Rank(rank, size, **options) for rank in range(size)]
    for rank in ranks:
        for index in range(healthy_calls):
            rank.call(count=100 + index, line=5)
    return ranks


def hanging_mismatch(size=4, culprit=2):
    ranks = world(size, healthy_calls=30)
    for rank in ranks:
        pair = f"pair{rank.rank & ~1}"
        rank.join(pair, [rank.rank & ~1, rank.rank | 1])
        index = rank.block(Op.BROADCAST, group=pair, peer=0)
        rank.now += MILLISECOND
        rank.finish(index)
        rank.block(count=16 if rank.rank == culprit else 8, line=77)
        rank.pass_time(600)
    return ranks


def report_of(ranks):
    report = diagnose_trace(Trace([rank.process() for rank in ranks])).report
    assert not any(finding.internal_error for finding in report.findings), report
    return report


def write(directory, ranks):
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"rank{r.rank}-{r.header.host}-{r.header.started_ns}.arrow" for r in ranks]
    for path, rank in zip(paths, ranks, strict=True):
        batch = encode_batch(Calls.of(rank.calls), rank.events)  # these may be spoilt
        path.write_bytes(encode_prelude(rank.header) + batch)
    return paths
