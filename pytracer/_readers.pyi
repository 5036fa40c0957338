def read_outline(
    file: bytes | memoryview, layout: str, sketches: bool, /
) -> tuple[
    str, list[tuple[str, int, str]] | None, int, int, int, int, int, tuple[str, str, str] | None
]:
    """The header; the events, or None if the columns differ from `layout`; the number of batches;
    the time of the last call; the bytes that are whole; the bytes in all; the inode; and for a long
    file, the texts of csrc/python/sketch.h.

    `file` is a path, or a view of the contents. Raises OSError, or ValueError if it is malformed.
    """

def read_calls(
    file: bytes | memoryview, layout: str, start: int, limit: int, code_counts: bytes, /
) -> tuple[int, int, bytes, bytes, bytes, bytes]:
    """From the batches between two offsets: the inode, the number of calls, their columns end to
    end, and the starts, ends and values of their splits. A code beyond its column's count is 0.
    """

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
    def take(self) -> tuple[bytes, bytes, bytes, int, int]:
        """Changed rows, their split lengths and values, records lost, and the next ticket."""
    def adopt(self, row: bytes, splits: list[int], /) -> None: ...
    def saved(self, ticket: int, journal_bytes: int, /) -> None: ...
    def beat(self, now_ns: int, /) -> None: ...
    def warn(self, text: str, /) -> None: ...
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

def will_read(paths: list[bytes], most_bytes: int, /) -> None: ...
