"""Reads one trace file, as far as it is whole. Files may come from strangers."""

from __future__ import annotations

import io
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec

from pytracer._readers import read_outline
from pytracer.common.errors import PytracerError
from pytracer.common.message import N_, _
from pytracer.trace.events import Alive, Fact, Function, Logged, Past, StoredHistory
from pytracer.trace.process import DAMAGE, Event, Header, Origin, Process, Storage
from pytracer.trace.schema import FORMAT_VERSION, LAYOUT
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.stored import CollectorsFile, Extent, SketchedFile
from pytracer.trace.volumes import ReadBeside

STREAM_MAGIC = b"\xff\xff\xff\xff"
_OF_STORAGE = ("past", "blocks", "trimmed")
_PAST = msgspec.json.Decoder(Past)
_ORIGINS = get_args(Origin)
# There can be thousands of `alive` events, and only the last is read. Others are rarely used.
_KINDS: list[type[Fact]] = [Snapshot, *Fact.__subclasses__(), *Logged.__subclasses__()]
_READ_LATER = (Logged, Alive, Function, StoredHistory)
_CHECKED_BY_NAME = {kind.NAME: kind for kind in _KINDS if kind not in _READ_LATER}


class NotATrace(PytracerError):
    """The message names the file."""


@dataclass(frozen=True, slots=True)
class Contents:
    process: Process
    whole_bytes: int
    cut_off: bool


def read_file(
    path: Path, data: bytes | None = None, beside: ReadBeside | None = None, whole: bool = False
) -> Contents:
    """`data` is the contents of a file that is not on disk, and `beside` reads its neighbours.

    With `whole`, every call in the file counts as recent, however long the file is.
    """
    name = os.fsencode(path) if data is None else memoryview(data)
    try:
        outline = read_outline(name, LAYOUT, not whole)
    except OSError as error:
        raise NotATrace(_("{path} cannot be read: {why}", path=path, why=error.strerror)) from None
    except ValueError:
        raise NotATrace(_why_malformed(path, data)) from None
    header_json, events, batches, last_call_ns, whole_bytes, size, inode, sketch = outline
    header = _header(path, header_json)
    if events is None:
        raise NotATrace(_("{path} is damaged: its columns are not those of a trace", path=path))
    if batches < 2 and not (events or last_call_ns):  # the first holds only the dictionaries
        raise NotATrace(_("{path} is cut off before its first record", path=path))
    extent = Extent(os.path.abspath(path), data, inode, whole_bytes)
    texts = {name: text for name, _time_ns, text in events if name in _OF_STORAGE}
    recorded = [Event(*event) for event in events if event[0] not in ("past", "blocks")]
    try:
        storage: Storage
        if sketch and not texts:
            storage = SketchedFile(extent, _PAST.decode(sketch[0]), *sketch[1:])
        else:
            past = _PAST.decode(texts["past"]) if "past" in texts else None
            storage = CollectorsFile(extent, past, texts.get("blocks", ""), header, beside, _reopen)
        process = Process(str(path), header, recorded, storage, last_call_ns)
        for event in process.events:
            if kind := _CHECKED_BY_NAME.get(event.name):
                event.decoded(kind)
        process.latest(Alive)
        process.groups.keys()
    except DAMAGE as error:
        raise NotATrace(_("{path} is damaged: {why}", path=path, why=error)) from None
    return Contents(process, whole_bytes, cut_off=whole_bytes < size)


def _reopen(path: Path) -> Storage:
    return read_file(path, whole=True).process.storage


def _why_malformed(path: Path, data: bytes | None) -> str:
    if data is None and not path.is_file():
        return _("{path} is not a regular file", path=path)
    with path.open("rb") if data is None else io.BytesIO(data) as file:
        start = file.read(len(STREAM_MAGIC))
    if not start:
        return _("{path} is empty", path=path)
    if STREAM_MAGIC.startswith(start):
        return _("{path} is cut off or damaged", path=path)
    return _("{path} is not a trace", path=path)


def _header(path: Path, text: str) -> Header:
    try:
        fields = json.loads(text)
        version = int(fields["format"])
        header = Header(
            fields["origin"] if fields["origin"] in _ORIGINS else "trace",
            str(fields["host"]),
            int(fields["pid"]),
            int(fields["started_ns"]),
            str(fields["run"]),
        )
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        foreign = _("{path} is an Arrow file, but not a pytracer trace", path=path)
        raise NotATrace(foreign) from None
    if version > FORMAT_VERSION:
        newer = N_("{path} has trace format {version}; upgrade pytracer to read it")
        raise NotATrace(_(newer, path=path, version=version))
    return header
