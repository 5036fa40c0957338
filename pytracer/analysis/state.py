"""Where each rank and each group stood when the evidence ends."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, field
from functools import cached_property

from pytracer.analysis.failures import Failure
from pytracer.analysis.finding import GroupRef
from pytracer.analysis.snapshots import snapshot_from
from pytracer.trace.calls import Call
from pytracer.trace.process import Event, Group, Process
from pytracer.trace.vocabulary import Op

SECOND = 1_000_000_000
_DEVICE_RUNTIME = re.compile(r"lib(cuda|ascendcl|runtime\.so)")
_STOP_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@dataclass(slots=True, eq=False)
class Member:
    """One rank's part in one group."""

    rank: int
    process: Process
    group_id: int  # in that process's calls
    index: int | None
    issued: int = 0  # its last position
    issued_ns: int = 0
    finished: int = 0  # its last position that is known to have ended well
    exact: bool = True  # whether it is known to have issued nothing later
    spans: tuple[tuple[int, int], ...] = ()  # the positions whose calls are on record
    clashes: dict[int, int] = field(default_factory=dict)  # see Ledger.compare
    messages: dict[tuple[Op, int, int], int] = field(default_factory=dict)  # by op, peer and tag

    # Where the disk cap has dropped rows. See History.
    digest_clashes: dict[int, int] = field(default_factory=dict)
    digest_strides: tuple[tuple[int, int], ...] = ()  # a stride, and the last position it covers
    restored: Call | None = None

    def has_call_at(self, seq: int) -> bool:
        restored = self.restored is not None and self.restored.seq == seq
        return restored or any(first <= seq <= last for first, last in self.spans)

    def digest_stride_at(self, seq: int) -> int:
        return next((stride for stride, last in self.digest_strides if seq <= last), 0)

    def has_digest_at(self, seq: int) -> bool:
        stride = self.digest_stride_at(seq)
        return stride > 0 and seq % stride == 0


@dataclass(frozen=True, slots=True)
class DroppedDivergence:
    first: int
    last: int
    camps: list[list[int]]  # ranks that agree with each other, the most first


@dataclass(frozen=True, slots=True)
class MessageClash:
    sender: int
    receiver: int
    send_id: int
    recv_id: int
    only_roomier: bool  # the buffer is merely larger than the message


@dataclass(eq=False)
class GroupState:
    group: Group
    members: dict[int, Member] = field(default_factory=dict)  # those with evidence, by rank
    unbalanced_at: int | None = None  # the first all_to_all whose splits do not pair up
    dropped_divergence: DroppedDivergence | None = None
    message_clashes: list[MessageClash] = field(default_factory=list)

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        """Every member if that is known, else those seen."""
        return self.group.ranks or tuple(sorted(self.members))

    @property
    def size(self) -> int:
        return max(self.group.size, len(self.group.ranks) or len(self.members))

    @property
    def all_seen(self) -> bool:
        return bool(self.group.size) and len(self.members) >= self.size

    @cached_property
    def ref(self) -> GroupRef:
        return GroupRef(self.group.name, self.ranks, self.group.key)

    @cached_property
    def _by_index(self) -> dict[int | None, int]:
        return {member.index: rank for rank, member in self.members.items()}

    def rank_at(self, index: int) -> int | None:
        if 0 <= index < len(self.group.ranks):
            return self.group.ranks[index]
        return self._by_index.get(index)


@dataclass(frozen=True, slots=True, eq=False)
class Wait:
    """A call that did not end well on this rank."""

    rank: int
    group: GroupState
    call: Call
    blocked: bool  # seen to hold the rank up; an async call that nobody waits on does not
    presumed: bool  # its end is not recorded, but it cannot have come, since a peer is behind
    waited_ns: int  # 0 when unknown
    is_long: bool  # longer than this rank's waits usually are, or timed out
    failure: Failure | None = None
    started: bool = True  # False while the device has not reached it
    on_device: bool = False  # the device's own marks show that it has not finished


@dataclass(eq=False)
class RankState:
    rank: int
    process: Process
    waits: list[Wait] = field(default_factory=list)  # oldest first
    calls: int = 0
    active_ns: int = 0  # its last call, or end of a call
    usual_wait_ns: int = 0
    failure: Failure | None = None  # of the first call that failed for good
    failed_ns: int = 0
    completion_unknown: bool = False  # its last call's end is not on record either way
    flags_seen: int = 0

    @cached_property
    def phase(self) -> Event | None:
        """The set-up or tear-down call that it never left, or that failed."""
        phases = self.process.named("phase")
        if not phases or phases[-1].data.get("state") == "ended":
            return None
        if phases[-1].data.get("state") == "failed" and self.active_ns > phases[-1].time_ns:
            return None
        return next((e for e in reversed(phases) if e.data.get("state") == "began"), phases[-1])

    @property
    def in_setup(self) -> bool:
        return self.phase is not None and self.phase.data.get("name") != "destroy_process_group"

    @cached_property
    def left_cleanly(self) -> bool:
        ending, last = self.process.ending, self.process.last("phase")
        if ending is not None and (ending.clean or ending.how in ("exception", "exit")):
            return ending.clean
        destroying = last is not None and last.data.get("name") == "destroy_process_group"
        interrupted = ending is None or ending.how == "vanished" or ending.signal in _STOP_SIGNALS
        shutting_down = interrupted and self.process.last("shutdown") is not None
        return (destroying or shutting_down) and self.failure is None

    @property
    def until_ns(self) -> int:
        ending = self.process.ending
        return ending.time_ns if ending else self.process.last_seen_ns

    @property
    def idle_ns(self) -> int:
        return max(0, self.until_ns - self.active_ns) if self.active_ns else 0

    @property
    def slack_ns(self) -> int:
        """How old a living rank's last sign can be. Those thin out to a tenth of the idle time."""
        return SECOND + self.idle_ns // 8

    @property
    def holding_waits(self) -> list[Wait]:
        return [wait for wait in self.waits if wait.blocked or wait.presumed]

    @cached_property
    def may_await_earlier_call(self) -> bool:
        """It stands in its device's driver, and nothing shows that its last call has finished."""
        event = self.process.last("snapshot") if self.completion_unknown else None
        if (
            event is None
            or event.time_ns < self.active_ns
            or self.holding_waits
            or self.left_cleanly
        ):
            return False
        snapshot = snapshot_from(event)
        in_driver = any(_DEVICE_RUNTIME.match(library) for _, library in snapshot.native)
        return in_driver and not snapshot.moving and snapshot.state != "stopped"

    def is_long(self, waited_ns: int) -> bool:
        return waited_ns >= max(SECOND, 2 * self.usual_wait_ns)
