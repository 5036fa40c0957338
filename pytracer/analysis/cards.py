"""Which physical device each process uses, and how healthy it is."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass

from pytracer.analysis.hosts import Hosts, Task
from pytracer.ranges import fold

VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "gpu": "CUDA_VISIBLE_DEVICES"}
_KIND_BY_LAYER = {"hccl": "npu", "nccl": "gpu"}
_TROUBLE_FREE = ("ok", "unknown", "")


@dataclass(frozen=True, slots=True)
class Card:
    host: str
    id: str  # `npu:4`
    name: str = ""
    health: str = ""
    uuid: str = ""
    pids: tuple[int, ...] = ()
    quote: str = ""

    @property
    def kind(self) -> str:
        return self.id.partition(":")[0]

    @property
    def number(self) -> str:
        return self.id.partition(":")[2]

    @property
    def sick(self) -> bool:
        return self.health.lower() not in _TROUBLE_FREE

    def __str__(self) -> str:
        return f"{self.kind.upper()} {self.number}"


@dataclass(frozen=True, slots=True)
class Placement:
    card: Card
    presumed: bool  # from LOCAL_RANK alone


class Cards:
    def __init__(self, hosts: Hosts):
        self.by_host: dict[str, dict[str, Card]] = defaultdict(dict)
        self.problems: dict[str, str] = {}  # by host: why the tool gave no answer
        for task in hosts.tasks:
            for event in task.events("devices"):
                self.problems[task.host] = str(event.data.get("problem", ""))
                for found in event.data.get("devices", ()):
                    texts = (str(found.get(key, "")) for key in ("id", "name", "health", "uuid"))
                    id_, name, health, uuid = texts
                    pids, quote = tuple(found.get("pids", ())), str(event.data.get("quote", ""))
                    card = Card(task.host, id_, name, health, uuid, pids, quote)
                    self.by_host[task.host][id_] = card

    @property
    def sick(self) -> list[Card]:
        return [card for cards in self.by_host.values() for card in cards.values() if card.sick]

    def of(self, task: Task) -> Placement | None:
        cards = self.by_host.get(task.host) or self.by_host.get("", {})
        id_, presumed = _stated_device(task), False
        if not id_ and len(using := [c.id for c in cards.values() if task.pid in c.pids]) == 1:
            id_ = using[0]
        if not id_ and cards and task.environment.get("LOCAL_RANK", "").isdecimal():
            kind = next(iter(cards.values())).kind
            id_, presumed = _physical(task, kind, int(task.environment["LOCAL_RANK"])), True
        if not id_:
            return None
        by_uuid = (c for c in cards.values() if c.uuid and c.uuid.startswith(id_.partition(":")[2]))
        return Placement(cards.get(id_) or next(by_uuid, Card(task.host, id_)), presumed)


def name_cards(cards: list[Card]) -> str:
    """`NPU 4`, or `NPUs 4, 6`."""
    numbers = [card.number for card in cards]
    listed = fold(sorted(map(int, numbers))) if all(map(str.isdecimal, numbers)) else None
    return f"{cards[0].kind.upper()}{'s' if len(cards) > 1 else ''} {listed or ', '.join(numbers)}"


def _stated_device(task: Task) -> str:
    if device := task.facts.get("device"):
        return str(device)
    for event in reversed([e for source in task.sources for e in source.events]):
        if event.name in ("group", "phase", "comm_init") and event.may_have("device"):
            kind, index = _KIND_BY_LAYER.get(event.data.get("layer", "")), event.data.get("device")
            if kind and isinstance(index, int) and index >= 0:
                return _physical(task, kind, index)
    return ""


def _physical(task: Task, kind: str, index: int) -> str:
    """Runtimes number the visible devices from 0."""
    visible = task.environment.get(VISIBLE.get(kind, ""))
    if visible is None:
        return f"{kind}:{index}"
    listed = re.findall(r"[\w/-]+", visible)
    return f"{kind}:{listed[index]}" if index < len(listed) else ""
