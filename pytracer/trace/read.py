"""Reads one trace file, as far as it is whole. Files may come from strangers."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pytracer._readers import Outlines
from pytracer.common.errors import PytracerError
from pytracer.common.message import N_, _
from pytracer.trace.event import loaded, undated
from pytracer.trace.event_log import StoredEvents, joined
from pytracer.trace.events import Alive, Fact, Function, Logged, Past, Phase, StoredHistory
from pytracer.trace.files import STREAM_MAGIC, File, Reading
from pytracer.trace.process import DAMAGE, Header, Origin, Process, Storage
from pytracer.trace.schema import FORMAT_VERSION, LAYOUT
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.stored import CollectorsFile, Extent, SketchedFile

_PAST = msgspec.json.Decoder(Past)
_MOST_KEPT = 64  # of one name; more are checked, but decoded again when they are wanted
_ORIGINS = get_args(Origin)
# There can be thousands of `alive` events, and only the last is read. Others are rarely used.
_KINDS: list[type[Fact]] = [Snapshot, *Fact.__subclasses__(), *Logged.__subclasses__()]
_READ_LATER = (Logged, Alive, Function, StoredHistory)
_CHECKED_BY_NAME = {kind.NAME: kind for kind in _KINDS if kind not in _READ_LATER}


class NotATrace(PytracerError):
    """The message names the file."""


class Contents(Struct, frozen=True):
    process: Process
    whole_bytes: int
    cut_off: bool


class Outline(Struct, frozen=True):
    """A file as far as it was read. While no call is added, its `storage` stays the same object."""

    header: Header
    events: StoredEvents
    storage: Storage
    last_call_ns: int
    bookmark: tuple[int, int, int]  # as pytracer._readers takes it
    size: int


def read_file(path: Path, whole: bool = False) -> Contents:
    (found,) = read_files(Reading([File(str(path))], whole))
    if isinstance(found, NotATrace):
        raise found
    return found


def read_files(reading: Reading) -> Iterator[Contents | NotATrace]:
    checked: dict[str, tuple[str, ...]] = {}
    for file, before in zip(reading.files, reading.earlier, strict=True):
        try:
            outline = _read_next(reading.outlines, file, before)
            events = dict(outline.events)  # a process lets go of the texts that it has decoded
            process = Process(
                file.path, outline.header, events, outline.storage, outline.last_call_ns
            )
            _check(process, events, checked)
        except NotATrace as error:
            yield error
        except DAMAGE as error:
            yield NotATrace(_("{path} is damaged: {why}", path=file.path, why=error))
        else:
            if reading.kept is not None and file.data is None:
                reading.kept[file.path] = outline
            _identity, whole_bytes, _events = outline.bookmark
            yield Contents(process, whole_bytes, cut_off=whole_bytes < outline.size)


def _read_next(outlines: Outlines, file: File, before: Outline | None) -> Outline:
    path = file.path
    try:
        read = next(outlines)
    except OSError as error:
        raise NotATrace(_("{path} cannot be read: {why}", path=path, why=error.strerror)) from None
    except ValueError:
        raise NotATrace(_why_malformed(Path(path), file.data)) from None
    header_json, layout, events, batches, last_call_ns, bookmark, size = read[:7]
    sketch, is_sequel, survey = read[7:]
    header = _header(path, header_json)
    if layout != LAYOUT:
        raise NotATrace(_("{path} is damaged: its columns are not those of a trace", path=path))
    if before and is_sequel:
        return replace(before, events=joined(before.events, events), bookmark=bookmark, size=size)
    if batches < 2 and not (events or last_call_ns):  # the first holds only the dictionaries
        raise NotATrace(_("{path} is cut off before its first record", path=path))
    extent = Extent(os.path.abspath(path), file.data, *bookmark[:2])
    sums, blocks = events.pop("past", None), events.pop("blocks", None)
    storage: Storage
    if sketch and not (sums or blocks or "trimmed" in events):
        storage = SketchedFile(extent, _PAST.decode(sketch[0]), *sketch[1:])
    else:
        past, index = sums and _PAST.decode(sums[0][-1]), blocks[0][-1] if blocks else ""
        storage = CollectorsFile(extent, past, index, header, file.beside, _reopen)
        storage.survey = survey
    return Outline(header, events, storage, last_call_ns, bookmark, size)


def _check(process: Process, events: StoredEvents, checked: dict[str, tuple[str, ...]]) -> None:
    """`checked` has the texts that passed last, which are often those of the next rank too."""
    for name, (texts, _numbers, _latest_ns) in list(events.items()):
        if (kind := _CHECKED_BY_NAME.get(name)) and texts is not checked.get(name):
            if kind is Phase or len(texts) > _MOST_KEPT:  # few phases are ever wanted
                for text in texts:
                    undated(name, text, kind)
            else:
                process.all(kind)
            checked[name] = texts
    process.latest(Alive)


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


def _header(path: str, text: str) -> Header:
    try:
        fields = loaded(text)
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
