from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

# A path or a view of the contents, its identity, and the offsets between which batches are read.
_Stretch = tuple[bytes | memoryview, int, int, int]
_Events = dict[str, tuple[tuple[str, ...], bytes, int]]
# A file's identity, and how many of its bytes and events have been read.
_Bookmark = tuple[int, int, int]
_Sketch = tuple[str, str, str]

class Outlines:
    """Reads files on other threads. Each is a path, or a view of the contents."""

    def __init__(
        self,
        files: Sequence[bytes | memoryview],
        bookmarks: Sequence[_Bookmark | None],
        sketches: bool,
        survey_bytes: int,
        /,
    ): ...
    def __next__(
        self,
    ) -> tuple[str, bytes, _Events, int, int, _Bookmark, int, _Sketch | None, bool, Survey | None]:
        """The header; the columns, as in LAYOUT of trace/schema.py; the events; the number of
        batches; the time of the last call; how far the file is whole; the bytes in all; for a long
        file, the texts of csrc/python/sketch.h; whether these are only the batches after the
        given bookmark, which is so if they hold no call; and for a short file its survey in the
        default context, until those have taken `survey_bytes`.

        Texts that equal those of the file before are the same tuple. Raises OSError, or ValueError
        for a malformed file, and can then go on with the next.
        """

class CallTable:
    """As a buffer, it is the columns end to end."""

    def __init__(self, columns: list[NDArray[Any]], splits: list[NDArray[Any]], /): ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __len__(self) -> int: ...
    def row(self, index: int, /) -> tuple[Any, ...]: ...
    def splits(self) -> tuple[bytes, bytes, bytes] | None:
        """Their starts, ends and values."""
    def take(self, rows: NDArray[Any], /) -> CallTable: ...
    def encode(self, events: list[tuple[str, int, str]], /) -> bytes:
        """As an Arrow message, after these events."""
    def signatures(self) -> bytes: ...
    def meetings(self) -> Meetings: ...
    def timings(self) -> Timings: ...

def read_calls(stretch: _Stretch, /) -> CallTable | None:
    """None if the file is no longer the same."""

class Timings:
    """See csrc/analysis/timings.h."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

class Meetings:
    """See csrc/analysis/meetings.h."""

    def of(self, group: int, /) -> tuple[bytes, bytes] | None:
        """The positions, and a sample at each."""
    def sample(self, group: int, positions: bytes, /) -> bytes: ...

class Survey:
    """See csrc/analysis/survey.h. Bytes are columns of int64."""

    calls: CallTable
    meetings: Meetings
    def __init__(self, calls: CallTable, context: tuple[Any, ...], /): ...
    def summary(
        self,
    ) -> tuple[int, int, int, int, bool, tuple[int, int] | None, tuple[int, int] | None]:
        """The flags seen; the calls after the past; the last activity; the usual wait; whether the
        last call's end is unknown; the first failure's time and id; the device's standstill.
        """
    def pending(self) -> list[tuple[Any, ...]]: ...
    def parts(self) -> list[tuple[Any, ...]]: ...
    def has_thread(self, thread: int, /) -> bool: ...

class Surveys:
    """Reads and surveys files on other threads."""

    def __init__(self, requests: Sequence[tuple[_Stretch, tuple[Any, ...]]], /): ...
    def __next__(self) -> Survey | None:
        """None if the file is no longer the same."""

def with_checksum(message: bytes, /) -> bytes:
    """One whole Arrow message, with a checksum in its padding."""

class NotPlain(Exception):
    """A pickle builds objects, so loading it would run code."""

def read_dump(
    pickled: bytes, /
) -> tuple[bytes, list[bytes], list[bytes], int, list[bytes], dict[int, tuple[int, int]]]:
    """A Flight Recorder dump's entries; their distinct kinds (group, description, local group id,
    title, dtype); their distinct stacks (file, line and function, outermost first); the first
    entry's id; the groups (name, description, ranks); and the last call enqueued and completed by
    local group id. The fields in parentheses each end with a NUL.

    Raises NotPlain, or ValueError if it is damaged.
    """

def release_journal(path: str, saved_bytes: int, /) -> None: ...

class Ring:
    def __init__(self, path: str) -> None: ...
    def drain(self, writer_is_gone: bool, /) -> int:
        """Reads new records. Returns how many rows have changed since `take`."""
    def take(self) -> tuple[CallTable, int, int]:
        """The changed rows, the records lost, and the next ticket."""
    def adopt(self, row: bytes, splits: list[int], /) -> None: ...
    def saved(self, ticket: int, journal_bytes: int, /) -> None: ...
    def beat(self, now_ns: int, /) -> None: ...
    def warn(self, text: str, /) -> None: ...
    @property
    def capacity(self) -> int: ...
    @property
    def progress(self) -> int: ...
    @property
    def polled_ns(self) -> int:
        """When the process's last whole poll of its device marks began, or 0."""
    @property
    def saved_journal_bytes(self) -> int: ...
    @property
    def last_seen_ns(self) -> int:
        """The latest time in any record read so far."""
