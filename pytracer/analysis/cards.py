"""Which physical device each process uses, and how healthy it is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytracer.analysis.hosts import Hosts, Task
from pytracer.ranges import fold

VISIBLE = {"npu": "ASCEND_RT_VISIBLE_DEVICES", "gpu": "CUDA_VISIBLE_DEVICES"}
_KIND_BY_LAYER = {"hccl": "npu", "nccl": "gpu"}
_TROUBLE_FREE = ("ok", "unknown", "")
_TEXTS = ("id", "name", "health", "uuid", "bus", "board", "chip")


@dataclass(frozen=True, slots=True)
class Card:
    host: str
    id: str  # `npu:4`
    name: str = ""
    health: str = ""
    uuid: str = ""
    pids: tuple[int, ...] = ()
    quote: str = ""
    bus: str = ""
    board: str = ""  # what npu-smi calls the card, where that has several chips or another number
    chip: str = ""

    @property
    def kind(self) -> str:
        return self.id.partition(":")[0]

    @property
    def number(self) -> str:
        return self.id.partition(":")[2]

    @property
    def sick(self) -> bool:
        return self.health.lower() not in _TROUBLE_FREE

    @property
    def in_full(self) -> str:
        """`GPU 6 of node01 (PCI 0000:e6:00.0, GPU-a6a6…)`"""
        known = ", ".join(filter(None, [self.bus and f"PCI {self.bus}", self.uuid]))
        return f"{self}{f' of {self.host}' if self.host else ''}{f' ({known})' if known else ''}"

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
                    texts = {key: str(found.get(key, "")) for key in _TEXTS}
                    pids, quote = tuple(found.get("pids", ())), str(event.data.get("quote", ""))
                    card = Card(task.host, pids=pids, quote=quote, **texts)
                    self.by_host[task.host][card.id] = replace(card, bus=_bus(card.bus))

    @property
    def sick(self) -> list[Card]:
        return [card for cards in self.by_host.values() for card in cards.values() if card.sick]

    def of(self, task: Task) -> Placement | None:
        """By what its driver said of the card, else by its pid, else by a number in the process."""
        cards = self.by_host.get(task.host) or self.by_host.get("", {})
        stated = _communicator_of(task)
        uuid, bus = str(stated.get("uuid", "")), _bus(str(stated.get("bus", "")))
        same = [c for c in cards.values() if (uuid and c.uuid == uuid) or (bus and c.bus == bus)]
        using = [card for card in cards.values() if task.pid in card.pids]
        if not same and "card" in stated:
            id_ = f"{_KIND_BY_LAYER[stated['layer']]}:{stated['card']}"
            same = [cards.get(id_) or Card(task.host, id_)]
        if found := same or (using if len(using) == 1 else []):
            return Placement(
                replace(found[0], uuid=uuid or found[0].uuid, bus=bus or found[0].bus), False
            )
        id_, presumed = str(task.facts.get("device") or ""), False
        if not id_ and stated:
            kind = _KIND_BY_LAYER[stated["layer"]]
            id_ = _physical(kind, stated["device"], stated.get("visible") or _visible(task, kind))
        if not id_ and cards and task.environment.get("LOCAL_RANK", "").isdecimal():
            kind = next(iter(cards.values())).kind
            index = int(task.environment["LOCAL_RANK"])
            id_, presumed = _physical(kind, index, _visible(task, kind)), True
        if not id_:
            return None
        by_uuid = (c for c in cards.values() if c.uuid and c.uuid.startswith(id_.partition(":")[2]))
        listed = cards.get(id_) or next(by_uuid, None)
        if listed is None or (uuid and listed.uuid):  # then its UUID shows that it is another
            listed = Card(task.host, id_, uuid=uuid, bus=bus)
        return Placement(listed, presumed)


def name_cards(cards: list[Card]) -> str:
    """`NPU 4`, or `NPUs 4, 6`."""
    numbers = [card.number for card in cards]
    listed = fold(sorted(map(int, numbers))) if all(map(str.isdecimal, numbers)) else None
    return f"{cards[0].kind.upper()}{'s' if len(cards) > 1 else ''} {listed or ', '.join(numbers)}"


def _communicator_of(task: Task) -> Mapping[str, Any]:
    """What the task's latest communicator says of its device."""
    for event in reversed(task.events("group")):
        data = event.data if event.may_have("device") else {}
        index = data.get("device")
        if data.get("layer") in _KIND_BY_LAYER and isinstance(index, int) and index >= 0:
            return data
    return {}


def _bus(text: str) -> str:
    """Tools write the domain with four digits or with eight."""
    return text.lower()[-12:] if ":" in text else ""


def _visible(task: Task, kind: str) -> str | None:
    return task.environment.get(VISIBLE.get(kind, ""))


def _physical(kind: str, index: int, visible: str | None) -> str:
    """Runtimes number the visible devices from 0."""
    if visible is None:
        return f"{kind}:{index}"
    listed = re.findall(r"[\w/-]+", visible)
    return f"{kind}:{listed[index]}" if index < len(listed) else ""
