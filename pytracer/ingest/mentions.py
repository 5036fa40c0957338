"""What the scan of a log yields: a recognised message, who printed it and where."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from pytracer.common.ranges import MAX_RANKS
from pytracer.ingest.voices import Voice

# What a launcher prints first, and what shows that one had been running before.
STARTS = frozenset(("banner", "master", "start"))
ENDS = frozenset(
    {"torchrun_summary", "deepspeed_exit", "spawn_exit", "shell_exit", "rank_exit", "task_exit"}
    | {"cancelled", "time_limit", "hangup", "finished", "worker_exit", "training", "step"}
)
CALLS = ("library_call", "hccl_call")  # their repetitions count
_SIGNS_OF_LIFE = ("training", "saving", "saved", "evaluating", "evaluated", "worker", "launcher")
_MOST_PER_NAME = 20_000
_LARGEST = 1 << 62
LARGEST_WORLD = 1 << 18  # a larger size in a log is damage, and would be slow to believe


@dataclass(slots=True, eq=False)
class Mention:
    name: str
    fields: dict[str, Any]
    voice: Voice
    file: str
    order: int  # rises through a file, and from file to file
    quote: str
    labels: dict[str, str] = field(default_factory=dict)  # see Passage.labels
    last: int = 0  # the order of its last repetition
    time: int = 0  # seconds into the year, if it is needed and its line tells

    def number(self, name: str) -> int | None:
        """None if the message lacks it, or has the garbage that torch prints for "none"."""
        text = self.fields.get(name)
        return int(text) if text is not None and abs(int(text)) < _LARGEST else None

    def rank(self, name: str) -> int | None:
        number = self.number(name)
        return number if number is not None and 0 <= number < MAX_RANKS else None


def ranks_in(text: str) -> list[int]:
    return [rank for rank in map(int, re.findall(r"\d{1,20}", text)) if rank < MAX_RANKS]


class Mentions:
    """A message that its speaker repeats is kept once, which bounds the memory that a log takes."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[Hashable, Mention]] = defaultdict(dict)
        self._stretch = 0  # a repetition in what may be another launch is kept
        self._has_ended = False

    def add(self, mention: Mention) -> None:
        """In the order of the text."""
        known = self._by_name[mention.name]
        voice, labels = mention.voice, tuple(mention.labels.values())
        speaker = (mention.file, voice.rank, voice.pid, voice.host, labels)
        is_border = mention.name in STARTS or mention.name == "torchrun_exit"
        self._stretch += is_border and self._has_ended
        self._has_ended = mention.name in ENDS or (self._has_ended and not is_border)
        self._stretch += mention.name == "torchrun_exit"
        counts = mention.name in CALLS
        key = mention.order if counts else (self._stretch, speaker, str(mention.fields))
        if key in known or len(known) < _MOST_PER_NAME or counts:
            kept = known.setdefault(key, mention)
            if mention.name in _SIGNS_OF_LIFE:
                kept.quote = mention.quote
            kept.last = max(kept.last, mention.order, mention.last)
            kept.time = kept.time if is_border else mention.time or kept.time

    def __call__(self, *names: str) -> list[Mention]:
        """Those with these names, or all, in the order of the text."""
        found = (m for name in names or self._by_name for m in self._by_name.get(name, {}).values())
        return sorted(found, key=lambda mention: mention.order)

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)
