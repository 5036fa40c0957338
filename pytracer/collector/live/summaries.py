"""Each collector publishes one small file in the trace directory, and one of them compares all."""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytracer.collector.live.digests import Blocks, merge
from pytracer.common.store import SUMMARIES, Store, is_url
from pytracer.trace.files import in_names

_PREFIX = ".node-"
STALE_SECONDS = 15
MOST_CLASHES = 64
_MOST_OWNERS = 16
_CLOCK_SLACK_SECONDS = 300


@dataclass
class Summary:
    speaks: bool = False  # it has a user to tell
    acts: bool = False  # and is to do something about a verdict
    run: str = ""
    owners: list[str] = field(default_factory=list)  # the `run` commands that it is under
    ranks: dict[str, list[int]] = field(default_factory=dict)  # by world
    meetings: list[str] = field(default_factory=list)
    stalled_for: float = 0
    stuck_for: float = 0
    has_evidence: bool = False  # of that stall
    rounds: int = 0
    troubles: int = 0
    clashes: list[str] = field(default_factory=list)
    blocks: Blocks = field(default_factory=dict)
    verdict: dict[str, str] = field(default_factory=dict)  # in brief, while one stands
    ends_job: str = ""  # the kind of verdict for which the job is being ended
    may_end: bool = False  # it has --abort-on, and has not yet heard of that
    # Only in an object store.
    nodes: int = 1  # that this summary speaks for
    wanted: int = 0  # the leading node's latest request for traces
    served: int = 0  # the latest that all these nodes have met

    @property
    def has_ranks(self) -> bool:
        return bool(self.ranks)

    def is_same_job(self, other: Summary) -> bool:
        if {*self.owners} & {*other.owners} or (self.run and self.run == other.run):
            return True
        if self.run or other.run:
            return False
        met = bool({*self.meetings} & {*other.meetings})
        if not (self.ranks and other.ranks):
            return met
        # Two jobs can well have one size and one port, but then they repeat each other's ranks.
        worlds = self.ranks.keys() & other.ranks.keys()
        apart = all({*self.ranks[world]}.isdisjoint(other.ranks[world]) for world in worlds)
        return met or (bool(worlds) and apart and not (self.meetings and other.meetings))

    def may_have_submitted(self, other: Summary) -> bool:
        """A scheduler gives the ranks an id that it does not know, and may drop its variables."""
        return not (self.run or self.ranks or self.meetings or other.owners)

    def encode(self) -> bytes:
        return zlib.compress(json.dumps(vars(self)).encode(), 1)

    @classmethod
    def decode(cls, data: bytes) -> Summary:
        try:
            return cls(**json.loads(zlib.decompress(data)))
        except (TypeError, zlib.error) as error:
            raise ValueError(str(error)) from None


def combined(nodes: Sequence[Summary]) -> Summary:
    """Several nodes as one, which speaks with the voice of the first."""
    # Only ranks make progress, once there are any. Their launcher may be on a node of its own.
    working = [node for node in nodes if node.has_ranks] or nodes
    blocks, clashes = (
        merge(node.blocks for node in nodes) if nodes[1:] else (nodes[0].blocks, set())
    )
    told = dict.fromkeys(clash for node in nodes for clash in node.clashes)
    return replace(
        nodes[0],
        owners=[owner for node in nodes for owner in node.owners][:_MOST_OWNERS],
        ranks=working[0].ranks,
        stalled_for=min(node.stalled_for for node in working),
        stuck_for=min(node.stuck_for for node in nodes),
        has_evidence=all(node.has_evidence for node in working),
        rounds=sum(node.rounds for node in working),
        troubles=sum(node.troubles for node in working),
        clashes=sorted(clashes)[:MOST_CLASHES] + list(told)[:MOST_CLASHES],
        blocks=blocks,
        ends_job=max(node.ends_job for node in nodes),
        may_end=any(node.may_end for node in nodes),
        nodes=sum(node.nodes for node in nodes),
        served=min(node.served for node in nodes),
    )


def host_in_names() -> str:
    return in_names(os.uname().nodename)


def node_name(own: Summary) -> str:
    """The node whose name sorts first leads."""
    return f"{2 - own.speaks - own.acts}-{time.time_ns()}-{host_in_names()}-{os.getpid()}"


class Noticeboard:
    def __init__(self, directory: Path, own: Summary):
        self._own = directory / f"{_PREFIX}{node_name(own)}"

    def exchange(self, own: Summary, read_all: bool) -> tuple[bool, list[Summary]]:
        """Whether this node compares, and the other living nodes' summaries if it needs them."""
        others: list[Summary] = []
        leads = own.speaks
        with contextlib.suppress(OSError):
            now = self._publish(own)
            for path in sorted(self._own.parent.glob(f"{_PREFIX}*")) if leads or read_all else ():
                if path == self._own or not (other := _read(path, now)):
                    continue
                if not (own.is_same_job(other) or own.may_have_submitted(other)):
                    continue
                others.append(other)
                leads &= not (other.speaks and path < self._own)
                if not (leads or read_all):
                    break
        return leads, others

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            self._own.unlink()

    def _publish(self, own: Summary) -> float:
        """Returns the time by the file system's clock, which all nodes share."""
        partial = self._own.with_name(f".partial{self._own.name}")
        try:
            partial.write_bytes(own.encode())
            return partial.replace(self._own).stat().st_mtime
        finally:
            partial.unlink(missing_ok=True)


def has_collector(place: str) -> bool:
    """Whether any node has published lately. The slack is for this host's clock."""
    now = time.time() - _CLOCK_SLACK_SECONDS
    if is_url(place):
        with contextlib.suppress(OSError):
            return any(entry.written > now for entry in Store(place).entries(SUMMARIES))
    return any(_read(path, now) for path in Path(place).glob(f"{_PREFIX}*"))


def _read(path: Path, now: float) -> Summary | None:
    try:
        with path.open("rb") as file:  # opening is what makes NFS look again
            if now - os.fstat(file.fileno()).st_mtime > STALE_SECONDS:
                return None
            return Summary.decode(file.read())
    except (OSError, ValueError):
        return None
