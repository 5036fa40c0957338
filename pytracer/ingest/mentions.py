"""What the scan of a log yields: a recognised message, who printed it and where."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from pytracer.common.ranges import MAX_RANKS
from pytracer.ingest.voices import Voice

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

    def add(self, mention: Mention, repeats_count: bool = False) -> None:
        known = self._by_name[mention.name]
        voice, labels = mention.voice, tuple(mention.labels.values())
        speaker = (mention.file, voice.rank, voice.pid, voice.host, labels)
        key = mention.order if repeats_count else (speaker, str(mention.fields))
        if key in known or len(known) < _MOST_PER_NAME or repeats_count:
            known.setdefault(key, mention).last = mention.order

    def __call__(self, *names: str) -> list[Mention]:
        """Those with these names, or all, in the order of the text."""
        found = (m for name in names or self._by_name for m in self._by_name.get(name, {}).values())
        return sorted(found, key=lambda mention: mention.order)

    def forget(self, name: str) -> None:
        self._by_name.pop(name, None)
