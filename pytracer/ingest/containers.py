"""The files inside compressed files and archives, as streams. Nothing is unpacked to disk."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from pytracer.common.message import N_, _
from pytracer.ingest.streams import Unreadable, as_file, chunks_of, held

MOST_DEPTH = 5
MOST_MEMBERS = 200_000
MOST_BYTES = 32 << 30
# Logs shrink some 20 times, and a flood of one line some 300 times.
MOST_RATIO, BYTES_AT_ANY_RATIO = 1000, 1 << 28
_MOST_ZIP_BYTES = 1 << 30  # its index is at its end, so one that is not on disk is held in memory
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_NO_ARCHIVE = re.compile(r"[^/]+/data\.pkl|\[Content_Types\]\.xml")  # checkpoints, documents
_OTHERS = {b"7z\xbc\xaf": "7z", b"Rar!\x1a": "RAR", b"\x04\x22\x4d\x18": "LZ4"}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


def _open_zstd(file: IO[bytes]) -> Any:
    import pyarrow as pa  # slow to load

    return pa.CompressedInputStream(file, "zstd")


_COMPRESSIONS: dict[bytes, tuple[str, Callable[[IO[bytes]], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ\x00": ("xz", lzma.open),
    b"\x28\xb5\x2f\xfd": ("zstd", _open_zstd),
}


class BeyondLimit(Exception):
    """Nothing in the file is used. The message names it."""


class Member(NamedTuple):
    name: str
    first: bytes
    rest: Iterator[bytes]


class Unpacker:
    """For one path. A damaged archive gives what precedes the damage, and a problem."""

    def __init__(self, path: Path, name: str, problems: list[str]):
        self._path, self._name, self._problems = path, name, problems
        self._read = self._unpacked = self._members = 0
        self._is_damaged = False

    def members(self, chunks: Iterator[bytes]) -> Iterator[Member]:
        """Each must be read before the next is asked for. A plain file is its only member."""
        return self._inside(self._name, self._counted(chunks), 0)

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._read += len(chunk)
            yield chunk

    def _inside(self, name: str, rest: Iterator[bytes], depth: int) -> Iterator[Member]:
        if depth > MOST_DEPTH:
            raise self._beyond(N_("{path} is packed more than {most} times over"), MOST_DEPTH)
        first = next(rest, b"")
        whole = chain([first], rest)
        for magic, (form, opener) in _COMPRESSIONS.items():
            if first.startswith(magic):
                inner = self._chunks(name, form, opener(as_file(whole)))
                yield from self._inside(name, inner, depth + 1)
                return
        if first[257:262] == b"ustar":
            form, entries = "tar", self._of_tar(whole)
        elif first.startswith(_ZIP):
            form, entries = "zip", self._of_zip(whole, is_on_disk=not depth)
        elif form := next((n for magic, n in _OTHERS.items() if first.startswith(magic)), ""):
            self._problems.append(_("{path} is a {form} file; unpack it", path=name, form=form))
            return
        else:
            yield Member(name, first, rest)
            return
        try:
            for entry, file in entries:
                parts = [part for part in PurePosixPath(entry).parts if part not in ("/", "..")]
                if not any(part.startswith(".") for part in parts):
                    inner_name = "/".join([name, *parts])
                    yield from self._inside(inner_name, self._chunks(name, form, file), depth + 1)
        except _DAMAGE:
            self._note_damage(name, form)
        except Unreadable as error:
            self._problems.append(_(error.args[0], path=name))

    def _of_tar(self, chunks: Iterator[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        with tarfile.open(fileobj=as_file(chunks), mode="r|", errors="replace") as archive:
            for entry in archive:
                self._admit(1, entry.size)
                if entry.isfile() and (file := archive.extractfile(entry)):
                    yield entry.name, file

    def _of_zip(self, chunks: Iterator[bytes], is_on_disk: bool) -> Iterator[tuple[str, IO[bytes]]]:
        source: Path | IO[bytes] = self._path
        if is_on_disk and self._path.is_file():
            self._read = self._path.stat().st_size
        else:
            source = io.BytesIO(held(chunks, _MOST_ZIP_BYTES))
        try:
            with zipfile.ZipFile(source) as archive:
                entries = [entry for entry in archive.infolist() if not entry.is_dir()]
                if any(_NO_ARCHIVE.fullmatch(entry.filename) for entry in entries):
                    raise Unreadable(
                        N_("{path} is a binary file, not a trace, a log or a Flight Recorder dump")
                    )
                self._admit(len(entries), sum(entry.file_size for entry in entries))
                for entry in sorted(entries, key=lambda entry: entry.filename):
                    with archive.open(entry) as file:
                        yield entry.filename, file
        except RuntimeError:  # NotImplementedError too
            raise Unreadable(
                N_("{path} needs a password, or is compressed in a rare way; unpack it")
            ) from None

    def _chunks(self, name: str, form: str, file: IO[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks_of(file):
                self._unpacked += len(chunk) * (form != "tar" or self._unpacked < self._read)
                self._admit(0, 0)
                yield chunk
        except _DAMAGE:
            self._note_damage(name, form)

    def _note_damage(self, name: str, form: str) -> None:
        if not self._is_damaged:
            problem = N_("{path} is a damaged {form} file; its end is missing")
            self._problems.append(_(problem, path=name, form=form))
        self._is_damaged = True

    def _admit(self, members: int, size: int) -> None:
        self._members += members
        if self._members > MOST_MEMBERS:
            raise self._beyond(N_("{path} holds more than {most:,} files"), MOST_MEMBERS)
        if self._unpacked + size > MOST_BYTES:
            raise self._beyond(N_("{path} unpacks to more than {most} GB"), MOST_BYTES >> 30)
        if self._unpacked > max(BYTES_AT_ANY_RATIO, MOST_RATIO * self._read):
            raise self._beyond(N_("{path} unpacks to over {most:,} times its size"), MOST_RATIO)

    def _beyond(self, template: str, most: int) -> BeyondLimit:
        what = _(template, path=self._name, most=most)
        return BeyondLimit(_("{what}; unpack the files that matter", what=what))
