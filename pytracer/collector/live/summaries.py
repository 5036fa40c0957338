"""Each collector publishes one small file in the trace directory, and one of them compares all."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from pytracer.collector.live.digests import Blocks

_PREFIX = ".node-"
_STALE_SECONDS = 15
_CLOCK_SLACK_SECONDS = 300


@dataclass
class Summary:
    speaks: bool = False  # it has a user to tell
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


class Noticeboard:
    def __init__(self, directory: Path):
        host = re.sub(r"[^\w.]", "_", os.uname().nodename)
        self._own = directory / f"{_PREFIX}{time.time_ns()}-{host}-{os.getpid()}"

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


def has_collector(directory: Path) -> bool:
    """Whether any node has published lately. The slack is for this host's clock."""
    now = time.time() - _CLOCK_SLACK_SECONDS
    return any(_read(path, now) for path in directory.glob(f"{_PREFIX}*"))


def _read(path: Path, now: float) -> Summary | None:
    try:
        with path.open("rb") as file:  # opening is what makes NFS look again
            if now - os.fstat(file.fileno()).st_mtime > _STALE_SECONDS:
                return None
            return Summary(**json.loads(zlib.decompress(file.read())))
    except (OSError, ValueError, TypeError, zlib.error):
        return None
