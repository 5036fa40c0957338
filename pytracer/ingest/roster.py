"""Which global rank a message belongs to. Where the log does not show it, none."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from pytracer.common.ranges import MAX_RANKS
from pytracer.ingest.drafts import Draft
from pytracer.ingest.mentions import LARGEST_WORLD, Mention, Mentions

Key = TypeVar("Key", bound=Hashable)
ProcessKey = tuple[str, int]

_RANK_IN_NAME = re.compile(r"(?<!local[_-])(?<!node[_-])rank[_-]?(\d{1,6})(?!\d)", re.IGNORECASE)
_LAUNCHERS = ("banner", "torchrun_exit", "torchrun_summary", "launcher_stop", "deepspeed_exit")


def process_key(mention: Mention) -> ProcessKey:
    """Only the end of a host's name is reliable: glued lines add to its start."""
    return mention.voice.host[-6:], mention.voice.pid


def agreed(pairs: Iterable[tuple[Key, int | None]]) -> dict[Key, int]:
    """The keys that were only ever paired with one number."""
    seen: dict[Key, set[int]] = defaultdict(set)
    for key, number in pairs:
        if number is not None:
            seen[key].add(number)
    return {key: numbers.pop() for key, numbers in seen.items() if len(numbers) == 1}


class Roster:
    def __init__(self, mentions: Mentions):
        self._mentions = mentions
        self._all = mentions()
        self.drafts: dict[int | None, Draft] = {}

    def draft(self, rank: int | None, mention: Mention) -> Draft:
        if rank not in self.drafts:
            self.drafts[rank] = Draft(mention.file, "log", rank)
        return self.drafts[rank]

    def rank_of(self, mention: Mention) -> int | None:
        """The rank that printed it."""
        if mention.voice.rank is not None:
            return mention.voice.rank if mention.voice.rank < MAX_RANKS else None
        if mention.voice.pid and process_key(mention) in self._by_process:
            return self._by_process[process_key(mention)]
        pid, address = mention.labels.get("pid"), mention.labels.get("ip")
        for worker in ((pid, address), (pid, None)):
            if worker in self._by_ray_worker:
                return self._by_ray_worker[worker]
        if mention.name == "timeout" and mention.fields.get("guid") == "0":  # the default group
            return mention.rank("index")
        if {mention.voice.index} == self._reported:
            return mention.voice.index
        for label in ("mpi", "task", "local"):
            if rank := self._by_label.get((label, mention.file, mention.labels.get(label))):
                return rank[0]
        return self._by_file.get(mention.file)

    def host_of(self, mention: Mention, rank: int | None) -> str:
        """The host that printed it."""
        named = mention.labels.get("host") or self._hosts_by_rank.get(rank)
        return named or self._shortest(mention.voice.host)

    def _shortest(self, spelt: str) -> str:
        """A glued line adds to the start of a host's name."""
        if not spelt:
            return ""
        return next(spelt[n:] for n in reversed(range(len(spelt))) if spelt[n:] in self._hosts)

    @cached_property
    def _hosts(self) -> set[str]:
        return {mention.voice.host for mention in self._all} - {""}

    @cached_property
    def _hosts_by_rank(self) -> dict[int | None, str]:
        summaries = self._mentions("torchrun_summary")
        hosts = {m.rank("index"): self._shortest(m.voice.host) for m in self._world_inits}
        hosts |= {m.rank("rank"): m.fields["host"] for m in summaries if "host" in m.fields}
        return {rank: host for rank, host in hosts.items() if rank is not None}

    def rank_of_pid(self, pid: int | None) -> int | None:
        return self._by_pid.get(pid or 0)

    def rank_on_device(self, device: int) -> int | None:
        """Only if the whole job is on one host, since hosts are named by address here."""
        pairs = [(m.number("device"), m.rank("rank")) for m in self._mentions("identity")]
        pairs += [(m.number("device"), m.rank("index")) for m in self._world_inits]
        devices = agreed(pairs)
        one_host = 0 < self.world_size <= 8 and all(d == rank for d, rank in devices.items())
        return devices.get(device) if one_host or 0 < self.world_size == len(devices) else None

    @cached_property
    def world_size(self) -> int:
        """0 unless the log states it, and nothing in the log contradicts it."""
        sizes = (m.rank("size") or 0 for m in self._mentions("world", "library_init", "hccl_init"))
        size = max(sizes, default=0) or self._launched_size()
        spoken = max((m.voice.rank or 0 for m in self._all), default=0)
        return size if spoken < size <= LARGEST_WORLD else 0

    def _launched_size(self) -> int:
        nodes = {m.rank("count") for m in self._mentions("nodes")} or {int(self._is_standalone)}
        per_node = {m.rank("count") for m in self._mentions("per_node")}
        return (nodes.pop() or 0) * (per_node.pop() or 0) if len(nodes) == len(per_node) == 1 else 0

    @cached_property
    def _reported(self) -> set[int]:
        """Those whose failure torchrun reports. A lone one bears out a watchdog's `[Rank N]`."""
        failed = (m for m in self._mentions("torchrun_summary") if m.number("code") != -15)
        return {rank for m in failed if (rank := m.rank("rank")) is not None}

    @cached_property
    def shows_subgroups(self) -> bool:
        """Whether a number that counts within a group may differ from the global rank."""
        sizes = (m.number("size") for m in self._mentions("library_init", "hccl_init"))
        if any(size and size < self.world_size for size in sizes):
            return True
        speakers: dict[tuple[str, int | None], set[Hashable]] = defaultdict(set)
        for mention in self._mentions("id_wait", "work_timeout", "work_status"):
            index = mention.rank("index")
            if index is not None and self.rank_of(mention) not in (None, index):
                return True
            if index is not None and (mention.voice.pid or mention.labels):
                speakers[mention.name, index].add((mention.voice.pid, *mention.labels.values()))
        return any(len(processes) > 1 for processes in speakers.values())

    @cached_property
    def has_launcher(self) -> bool:
        return bool(self._mentions(*_LAUNCHERS))

    @cached_property
    def on_one_node(self) -> bool:
        """Whether local ranks are known to be global ranks."""
        counts = {m.number("count") for m in self._mentions("nodes")}
        if counts:
            return counts == {1}
        stopped = len(self._mentions("launcher_stop", "torchrun_exit"))
        return self._is_standalone or 1 < self.world_size == stopped

    @cached_property
    def _is_standalone(self) -> bool:
        commands = (" ".join(m.fields["command"]) for m in self._mentions("launch"))
        return bool(self._mentions("one_node")) or any(
            command.startswith("torchrun ") and not re.search(r"\$|node.rank|rdzv|nnodes", command)
            for command in commands
        )

    @cached_property
    def _world_inits(self) -> list[Mention]:
        """Set-up lines of communicators that span the job, in which the rank is global."""
        inits = self._mentions("library_init", "hccl_init")
        return [m for m in inits if m.number("size") == self.world_size]

    @cached_property
    def _by_process(self) -> dict[ProcessKey, int]:
        pairs = [(process_key(m), m.rank("index")) for m in self._world_inits]
        named = (m for m in self._mentions("identity") if m.rank("rank") is not None)
        pairs += [(("", m.number("pid") or 0), m.rank("rank")) for m in named]
        ranks = agreed(pairs)
        # Two processes with one number were in different communicators of that size.
        return ranks if len(set(ranks.values())) == len(ranks) else {}

    @cached_property
    def _by_ray_worker(self) -> dict[tuple[str | None, str | None], int]:
        """Ray's prefix leaves out the address on the driver's node."""
        rows = self._mentions("ray_rank")
        pairs = (
            ((m.fields["pid"], h), m.rank("rank")) for m in rows for h in (m.fields["host"], None)
        )
        return agreed(pairs)

    @cached_property
    def _by_pid(self) -> dict[int, int]:
        summaries = self._mentions("torchrun_summary")
        pairs = [(m.number("pid") or 0, m.rank("rank")) for m in summaries]
        return agreed([*pairs, *((pid, rank) for (_, pid), rank in self._by_process.items())])

    @cached_property
    def _by_label(self) -> dict[tuple[str, str, str | None], tuple[int]]:
        """A prefix can number nodes or lines, so it counts only where the log bears it out."""
        found: dict[tuple[str, str, str | None], tuple[int]] = {}
        for label in ("mpi", "task", "local"):
            labelled = [m for m in self._all if label in m.labels]
            known = [(int(m.labels[label]), m.voice.rank) for m in labelled]
            known = [(number, rank) for number, rank in known if rank is not None]
            if label != "local":  # older watchdogs print only their rank in the group
                timeouts = (m for m in labelled if m.name == "work_timeout")
                known = known or [(int(m.labels[label]), m.rank("index")) for m in timeouts]
            else:
                summaries = self._mentions("torchrun_summary")
                known += [(m.rank("local") or 0, m.rank("rank")) for m in summaries]
            varies = len({m.labels[label] for m in labelled}) > 1
            direct = label == "mpi" and not self.has_launcher
            witnessed = len(set(known)) > (label != "local")
            if varies and all(a == b for a, b in known) and (direct or witnessed):
                numbers = ((m, int(m.labels[label])) for m in labelled)
                found |= {
                    (label, m.file, m.labels[label]): (n,) for m, n in numbers if n < MAX_RANKS
                }
        return found

    @cached_property
    def _by_file(self) -> dict[str, int]:
        """A file called `rank3.log` is that rank's, unless another rank speaks in it."""
        names = {m.file: _RANK_IN_NAME.search(os.path.basename(m.file)) for m in self._all}
        named = [(file, int(match[1])) for file, match in names.items() if match]
        spoken = [(m.file, m.voice.rank) for m in self._all if names[m.file]]
        return agreed([*named, *spoken])
