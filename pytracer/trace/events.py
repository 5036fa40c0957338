"""The events as typed values. docs/trace-format.md says what each key means."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

Int = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Natural = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[int, Meta(gt=0, lt=2**31)]
State = Literal["began", "ended", "failed"]


class Frame(Struct, frozen=True, array_like=True, gc=False):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Fact(Struct, frozen=True, kw_only=True, gc=False):
    """A subclass decodes the events called NAME, and refuses values of the wrong type."""

    NAME: ClassVar[str]
    time_ns: int = 0
    quote: str = ""  # the line of a log that it rests on


class Logged(Fact, frozen=True, kw_only=True):
    file: str = ""
    order: Int = 0


class Rank(Fact, frozen=True, kw_only=True):
    NAME = "rank"
    rank: Natural
    world_size: Natural = 0
    store: str = ""
    guessed: bool = False


class GroupJoined(Fact, frozen=True, kw_only=True):
    NAME = "group"
    id: Int
    key: str
    name: str | None = None
    size: Int | None = None
    index: Int | None = None
    ranks: str = ""
    backend: str = ""
    layer: str = "torch"
    description: str = ""
    aligned: bool = True
    cpu_side: bool = False
    device: Int = -1
    card: Int | None = None
    visible: str = ""
    uuid: str = ""
    bus: str = ""


class CommInit(Fact, frozen=True, kw_only=True):
    NAME = "comm_init"
    call: Int
    state: State
    text: str = ""
    group: Int | None = None
    parent: Int | None = None
    split: Int = 0
    members: tuple[Int, ...] = ()
    unique_id: str = field(default="", name="meeting")  # a hash of it


class CommError(Fact, frozen=True, kw_only=True):
    NAME = "comm_error"
    text: str = ""
    aborted: bool = False


class Phase(Fact, frozen=True, kw_only=True):
    NAME = "phase"
    name: str
    state: State
    site: Int = 0
    text: str = ""
    endpoint: str = ""
    ordinal: Int = 0
    ranks: str = ""
    local: bool = False


class NewGroups(Fact, frozen=True, kw_only=True):
    NAME = "new_groups"
    ordinal: Positive
    ranks: str
    count: Positive
    every: Positive
    shift: Annotated[int, Meta(gt=-(2**31), lt=2**31)]
    site: Int = 0


class Position(Fact, frozen=True, kw_only=True):
    NAME = "position"
    group: Int
    issued: Int | None = None
    finished: Int = 0
    waiting: bool = False


class WatchdogStatus(Fact, frozen=True, kw_only=True):
    NAME = "pg_status"
    group: Int
    queued: Int
    finished: Int


class DriverError(Fact, frozen=True, kw_only=True):
    NAME = "driver_error"
    code: Int


class Raised(Logged, frozen=True, kw_only=True):
    NAME = "exception"
    text: str = ""
    stack: tuple[Frame, ...] = ()
    unhandled: bool = False
    chained: bool = False
    detail: str = ""  # the lines in which a library explains it
    extent: Int = 0  # of its text in a log


class Exit(Logged, frozen=True, kw_only=True):
    NAME = "exit"
    how: Literal["exit", "exception", "signal", "vanished"]
    code: Int = 0
    by: str = ""
    local: Int | None = None

    def __post_init__(self) -> None:
        if self.how == "signal" and self.code <= 0:
            raise ValueError(f"there is no signal {self.code}")


class Description(Fact, frozen=True, kw_only=True):
    NAME = "process"
    command: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    versions: dict[str, str] = {}
    parent: Int = 0
    cpus: Int = 0
    affinity: str = ""
    device: str = ""


class Launch(Fact, frozen=True, kw_only=True):
    NAME = "launch"
    state: State
    text: str = ""
    endpoint: str = ""
    backend: str = ""
    id: str = ""
    nodes: Int = 1
    per_node: Int = 0
    node_rank: Int | None = None


class Device(Struct, frozen=True, gc=False):
    id: str  # `npu:4`
    name: str = ""
    health: str = ""
    uuid: str = ""
    bus: str = ""
    pids: tuple[Int, ...] = ()
    board: Int | None = None  # what npu-smi calls the card, if it has several chips
    chip: Int = 0


class Devices(Fact, frozen=True, kw_only=True):
    NAME = "devices"
    devices: tuple[Device, ...] = ()
    problem: str = ""


class Stated(Logged, frozen=True, kw_only=True):
    NAME = "stated"
    what: str
    host: str = ""  # that printed it
    last: Int = 0
    named: tuple[Natural, ...] = ()
    fields: dict[str, Any] = {}


class Stretch(Struct, frozen=True):
    first: Int
    count: Int
    kinds: list[list[Any]]
    order: str


class StoredHistory(Fact, frozen=True, kw_only=True):
    NAME = "history"
    group: Int
    through: Int
    total: Int
    stride: Int
    digests: tuple[Int, ...]
    stretches: tuple[Stretch, ...]


class GroupSums(Struct, frozen=True, array_like=True, gc=False):
    group: Int
    through: Int = 0  # the last position that is summed
    total: Int = 0  # the digest there
    balance: Int = 0  # of its all_to_all calls
    digests: tuple[tuple[Int, Int], ...] = ()  # at some earlier positions


class Channel(Struct, frozen=True, array_like=True, gc=False):
    group: Int
    peer: Int
    sends: bool
    total: Int


class Past(Struct, frozen=True, kw_only=True, gc=False):
    """What the calls up to the id `through` add up to."""

    through: Int = 0
    calls: Int = 0  # that hold a position
    flags: Int = 0
    longest_waits: tuple[Int, ...] = ()
    groups: tuple[GroupSums, ...] = ()
    channels: tuple[Channel, ...] = ()


class Block(Struct, frozen=True, array_like=True, gc=False):
    """Where some old calls lie."""

    volume: Natural
    offset: Annotated[int, Meta(ge=0, lt=2**62)]
    length: Natural
    rows: Natural
    first_call: Int
    last_call: Int
    checksum: Int
    positions: tuple[tuple[Int, Int, Int], ...]  # a group, and its first and last collective


class Pause(Fact, frozen=True, kw_only=True):
    NAME = "pause"
    id: Int
    state: State
    text: str = ""
    seconds: float = 0


class Lost(Fact, frozen=True, kw_only=True):
    NAME = "lost"
    records: Int = 0
    cause: str = ""


class Trimmed(Fact, frozen=True, kw_only=True):
    NAME = "trimmed"
    calls: Int
    max_mb: float


class Hook(Fact, frozen=True, kw_only=True):
    NAME = "hook"
    kind: str = ""
    reason: str = ""


class TracingWarning(Fact, frozen=True, kw_only=True):
    NAME = "warning"
    text: str = ""


class Neighbours(Fact, frozen=True, kw_only=True):
    NAME = "neighbours"
    ranks: tuple[Natural, ...]


class SourceFile(Fact, frozen=True, kw_only=True):
    NAME = "source"
    file: str
    digest: str


class Function(Fact, frozen=True, kw_only=True):
    NAME = "function"
    file: str
    name: str
    line: Natural
    code: str


class Alive(Fact, frozen=True, kw_only=True):
    NAME = "alive"
    polled_ns: Int | None = None


class AskedToEnd(Fact, frozen=True):
    NAME = "asked_to_end"


class Shutdown(Fact, frozen=True):
    NAME = "shutdown"


class GraphsSeen(Fact, frozen=True):
    NAME = "graphs"
