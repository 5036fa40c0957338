"""Which physical device each process uses, and how healthy it is."""

import re
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.model.processes.tree import ProcessTree, Task
from pytracer.common.libraries import BY_DEVICE, LIBRARIES
from pytracer.common.patterns import lazy_pattern
from pytracer.trace import events

_TOOL_FAILED = lazy_pattern("did not answer|says")  # as stored in the `devices` event
_TROUBLE_FREE = ("ok", "unknown", "")


class Device(Struct, frozen=True):
    host: str
    id: str  # `npu:4`
    health: str = ""
    uuid: str = ""
    bus: str = ""
    pids: tuple[int, ...] = ()
    quote: str = ""
    address: str = ""  # how the vendor's tool names it, if not by its number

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


class Placement(Struct, frozen=True):
    device: Device
    inferred: bool  # from LOCAL_RANK alone


class Devices:
    def __init__(self, tree: ProcessTree):
        self.by_host: dict[str, dict[str, Device]] = defaultdict(dict)
        self.problems: dict[str, str] = {}  # by host: why the tool gave no answer
        for task in tree.tasks:
            for report in task.all(events.Devices):
                self.problems[task.host] = report.problem
                for own in report.devices:
                    address = "" if own.board is None else f"{own.board} -c {own.chip}"
                    details = own.health, own.uuid, _bus(own.bus), own.pids, report.quote, address
                    self.by_host[task.host][own.id] = Device(task.host, own.id, *details)

    @property
    def failing_tools(self) -> list[str]:
        """The hosts whose tool hung or reported an error, as it does on a sick card."""
        return [host for host, text in self.problems.items() if _TOOL_FAILED.search(text)]

    @property
    def sick(self) -> list[Device]:
        return [device for own in self.by_host.values() for device in own.values() if device.sick]

    def of(self, task: Task) -> Placement | None:
        """By what its driver said of it, else by its pid, else by a number in the process."""
        listed = self.by_host.get(task.host) or self.by_host.get("", {})
        joined = reversed(task.all(events.GroupJoined))
        stated = next((g for g in joined if g.layer in LIBRARIES and g.device >= 0), None)
        uuid, bus = (stated.uuid, _bus(stated.bus)) if stated else ("", "")
        same = [d for d in listed.values() if (uuid and d.uuid == uuid) or (bus and d.bus == bus)]
        using = [device for device in listed.values() if task.pid in device.pids]
        if not same and stated and stated.card is not None:
            id_ = f"{LIBRARIES[stated.layer].device}:{stated.card}"
            same = [listed.get(id_) or Device(task.host, id_)]
        for found in same or (using if len(using) == 1 else []):
            return Placement(replace(found, uuid=uuid or found.uuid, bus=bus or found.bus), False)
        id_, inferred = task.description.device, False
        if not id_ and stated:
            id_ = _physical(task, LIBRARIES[stated.layer].device, stated.device, stated.visible)
        if not id_ and listed and task.environment.get("LOCAL_RANK", "").isdecimal():
            kind = next(iter(listed.values())).kind
            id_, inferred = _physical(task, kind, int(task.environment["LOCAL_RANK"])), True
        if not id_:
            return None
        by_uuid = (
            d for d in listed.values() if d.uuid and d.uuid.startswith(id_.partition(":")[2])
        )
        device = listed.get(id_) or next(by_uuid, None)
        if device is None or (uuid and device.uuid):  # then its UUID shows that it is another
            device = Device(task.host, id_, uuid=uuid, bus=bus)
        return Placement(device, inferred)


def _bus(text: str) -> str:
    """Tools write the domain with four digits or with eight."""
    return text.lower()[-12:] if ":" in text else ""


def _physical(task: Task, kind: str, index: int, stated: str = "") -> str:
    """Runtimes number the visible devices from 0."""
    visible = stated or task.environment.get(BY_DEVICE[kind].visible if kind in BY_DEVICE else "")
    if visible is None:
        return f"{kind}:{index}"
    listed = re.findall(r"[\w/-]+", visible)
    return f"{kind}:{listed[index]}" if index < len(listed) else ""
