"""Files as chunks of bytes, and those as text: standard input and UTF-16 included."""

from __future__ import annotations

import codecs
import contextlib
import io
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from pytracer.common.message import N_

CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 8192
_ENCODINGS = ["utf_8", "gbk", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NEVER_IN_TEXT = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


class Unreadable(Exception):
    """Its argument is a template with the field `path`."""


def read_chunks(path: Path, advance: Callable[[int], object]) -> Generator[bytes, None, None]:
    """`advance` is told how many bytes were read."""
    with contextlib.nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as file:
        for chunk in chunks_of(file):
            advance(len(chunk))
            yield chunk


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    """In small reads, so that what precedes an error is not lost with it."""
    chunk = bytearray()
    read = getattr(file, "read1", file.read)
    try:
        while piece := read(CHUNK_BYTES - len(chunk)):
            chunk += piece
            if len(chunk) == CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    except Exception:
        yield bytes(chunk)
        raise
    if chunk:
        yield bytes(chunk)


def lines_as_chunks(lines: Iterable[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for line in lines:
        chunk += line
        while len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk[:CHUNK_BYTES])
            del chunk[:CHUNK_BYTES]
    yield bytes(chunk)


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]):
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count


def as_file(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_ChunkReader(chunks), CHUNK_BYTES)


def held(chunks: Iterator[bytes], most_bytes: int) -> bytes:
    whole = io.BytesIO()
    for chunk in chunks:
        if whole.tell() + whole.write(chunk) > most_bytes:
            raise Unreadable(N_("{path} is too large to hold in memory; unpack or split it"))
    return whole.getvalue()


def as_text(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks in an encoding that contains ASCII, with lines that end in a line feed."""
    chunks: Iterator[bytes] = chain([first], rest)
    if (encoding := _encoding_of(first[:_SAMPLE_BYTES])).startswith(("utf_16", "utf_32")):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    first = next(chunks, b"")
    sample = first[:_SAMPLE_BYTES].replace(b"\0", b"")
    if len(_NEVER_IN_TEXT.findall(sample)) > 8 + len(sample) // 16:
        raise Unreadable(
            N_("{path} is a binary file, not a trace, a log or a Flight Recorder dump")
        )
    chunks = chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    if b"\n" not in first:
        return (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def decode(data: bytes) -> str:
    """For each excerpt apart, since a log's first byte that is not ASCII may come late."""
    return data.decode(_encoding_of(data), "replace")


def _encoding_of(data: bytes) -> str:
    best = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    return best.encoding if best else "utf_8"
