"""Where each rank and each group stood when the evidence ends."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from pytracer.analysis.finding import GroupRef
from pytracer.analysis.model.error_kinds import Failure
from pytracer.common.cached import cached_property
from pytracer.common.libraries import LIBRARIES
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.calls import Call
from pytracer.trace.events import GraphsSeen, Phase, Raised, Shutdown
from pytracer.trace.process import Ending, Group, Process
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.vocabulary import Flag, Op

SECOND = 1_000_000_000
ASKED_TO_STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
KILLS = (signal.SIGKILL, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)  # schedulers send these
VANISHED = -1
_STOP_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_STOP_EXCEPTION = lazy_pattern(r"^(KeyboardInterrupt|SignalException)|got signal: (1|2|15)\b")


def outside_kill(ending: Ending) -> int:
    """The signal by which something else ended the process, or VANISHED, else 0."""
    if ending.how == "exception":
        return signal.SIGINT if _STOP_EXCEPTION.search(ending.text) else 0
    if ending.how == "vanished":
        return VANISHED
    number = ending.signal or ending.code - 128
    return number if number in (*ASKED_TO_STOP, *KILLS) else 0


class Member(Struct, eq=False):
    """One rank's part in one group."""

    rank: int
    process: Process
    group_id: int  # in that process's calls
    index: int | None
    issued: int = 0  # its last position
    issued_ns: int = 0
    thread: int = 0  # of its last call
    finished: int = 0  # its last position that is known to have ended well
    exact: bool = True  # whether it is known to have issued nothing later
    spans: tuple[tuple[int, int], ...] = ()  # the positions whose calls are on record
    clashes: dict[int, int] = {}  # see Reference.compare
    messages: dict[tuple[Op, int, int], int] = {}  # by op, peer and tag

    # Where the disk cap has dropped rows. See History.
    digest_clashes: dict[int, int] = {}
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


class DroppedDivergence(Struct, frozen=True):
    first: int
    last: int
    sides: list[list[int]]  # ranks that agree with each other, the most first


class MessageClash(Struct, frozen=True):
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
    agreed_through: int = 0  # by the sums of calls that were not read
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
    def issued_by_all(self) -> int | None:
        """The last position of the member that is known to be furthest behind, if any is."""
        return min((m.issued for m in self.members.values() if m.exact), default=None)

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


class Wait(Struct, eq=False):
    """A call that did not end well on this rank."""

    rank: int
    group: GroupState
    call: Call
    blocked: bool  # seen to hold the rank up; an async call that nobody waits on does not
    inferred: bool  # its end is not recorded, but it cannot have come, since a peer is behind
    waited_ns: int  # 0 when unknown
    is_long: bool  # longer than this rank's waits usually are, or timed out
    failure: Failure | None = None
    started: bool = True  # False while the device has not reached it
    on_device: bool = False  # the device's own marks show that it has not finished
    aside: bool = False  # it holds a background thread, and the main thread makes calls too

    @property
    def seq(self) -> int:
        return self.call.seq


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
    snapshots: Sequence[Snapshot] = ()  # oldest first, whether a collector or a person took them

    @cached_property
    def phase(self) -> Phase | None:
        """The set-up or tear-down call that it never left, or that failed."""
        last = self.process.latest(Phase)
        if last is None or last.state == "ended":
            return None
        if last.state == "failed" and self.active_ns > last.time_ns:
            return None
        return next((own for own in self.process.backwards(Phase) if own.state == "began"), last)

    @property
    def in_setup(self) -> bool:
        return self.phase is not None and self.phase.name != "destroy_process_group"

    @property
    def came_to_destroy(self) -> bool:
        last = self.process.latest(Phase)
        return last is not None and last.name == "destroy_process_group"

    @cached_property
    def left_cleanly(self) -> bool:
        ending = self.process.ending
        if ending is not None and (ending.clean or ending.how in ("exception", "exit")):
            return ending.clean
        interrupted = ending is None or ending.how == "vanished" or ending.signal in _STOP_SIGNALS
        shutting_down = interrupted and self.process.latest(Shutdown) is not None
        return ((self.came_to_destroy and not self.phase) or shutting_down) and self.failure is None

    @cached_property
    def is_destroying(self) -> bool:
        """It went into destroy_process_group of its own accord, and has not come out."""
        raised = self.process.latest(Raised) is not None
        return self.phase is not None and not (self.in_setup or self.left_cleanly or raised)

    @property
    def has_left(self) -> bool:
        """It will issue nothing more, and no failure is the reason."""
        return self.left_cleanly or (self.is_destroying and self.failure is None)

    @cached_property
    def on_accelerator(self) -> bool:
        backends = [group.backend for group in self.process.groups.values()]
        return any(name in backend for name in LIBRARIES for backend in backends)

    @property
    def may_replay_unseen(self) -> bool:
        """It has captured calls in graphs, and launches those in a way that leaves no record."""
        return bool(self.flags_seen & Flag.CAPTURED) and self.process.latest(GraphsSeen) is None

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

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The latest, unless it has gone on since. A failure ends a wait, but not its cause."""
        since_ns = 0 if self.failure else self.active_ns
        current = [snapshot for snapshot in self.snapshots if snapshot.time_ns >= since_ns]
        if not current:
            return None
        latest = current[-1]
        # Reading a native stack can fail, and a rank that has not moved still has the same one.
        alike = (s.native for s in reversed(current) if s.native and s.stack == latest.stack)
        return latest if latest.native else replace(latest, native=next(alike, ()))

    @property
    def holding_waits(self) -> list[Wait]:
        return [wait for wait in self.waits if wait.blocked or wait.inferred]

    @property
    def unreached(self) -> Wait | None:
        """Its oldest call on the device, if that has not started. No call of its own is why."""
        for wait in self.waits:
            if wait.on_device and (wait.blocked or wait.inferred):
                return None if wait.started else wait
        return None

    @property
    def is_in_host_code(self) -> bool:
        """Its snapshot shows that, so no call on its device holds its host."""
        snapshot = self.snapshot
        return snapshot is not None and bool(snapshot.stack) and not snapshot.may_await_device

    @cached_property
    def may_await_earlier_call(self) -> bool:
        """It may be waiting for its device, and nothing shows that its last call has finished."""
        if not self.completion_unknown or self.holding_waits or self.has_left or not self.snapshot:
            return False
        return self.snapshot.awaits_device or (
            self.on_accelerator and self.snapshot.may_await_device
        )

    def is_long(self, waited_ns: int) -> bool:
        return waited_ns >= max(SECOND, 2 * self.usual_wait_ns)
