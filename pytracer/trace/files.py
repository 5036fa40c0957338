"""Trace files before anything in them is decoded. Importing this loads no numpy."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pytracer._readers import Outlines

if TYPE_CHECKING:
    from pytracer.trace.process import Header
    from pytracer.trace.read import Outline

STREAM_MAGIC = b"\xff\xff\xff\xff"
# They are held until the ranks are aligned. Beyond this a second read is quicker, since it goes on
# beside the aligning and needs no fresh memory.
_SURVEY_BYTES = 32 << 20
# Gives some bytes of a file that lies beside the trace: its name, an offset and a length.
ReadBeside = Callable[[str, int, int], bytes]

VOLUME = re.compile(r"past\d+-\w[\w.]*-\d+-\d+\.arrow|past\d+--\d+-\d+\.arrow")


def in_names(host: str) -> str:
    return re.sub(r"[^\w.]", "_", host)


def file_suffix(header: Header) -> str:
    return f"-{in_names(header.host)}-{header.pid}-{header.started_ns // 1_000_000}.arrow"


def volume_name(header: Header, number: int) -> str:
    return f"past{number}{file_suffix(header)}"


class File(NamedTuple):
    path: str
    data: bytes | None = None  # the contents of one that is not on disk
    beside: ReadBeside | None = None  # reads that one's neighbours


class Reading:
    """Other threads begin on the files at once. `read_files` takes their results.

    With `whole`, every call in a file counts as recent, however long the file is. With the `kept`
    of an earlier reading, a file that has gained only events is read from where that one ended.
    With `surveys`, a short file's calls are surveyed at once, which spares aligning a second read.
    """

    def __init__(
        self,
        files: Sequence[File],
        whole: bool = False,
        kept: dict[str, Outline] | None = None,
        surveys: bool = False,
    ):
        self.files, self.kept = files, kept
        self.earlier = [kept.pop(file.path, None) if kept else None for file in files]
        names = [os.fsencode(path) if data is None else memoryview(data) for path, data, _ in files]
        bookmarks = [o.bookmark if o and not o.storage.problem else None for o in self.earlier]
        self.outlines = Outlines(names, bookmarks, not whole, _SURVEY_BYTES if surveys else 0)
