"""From a path to its bytes, a chunk at a time: standard input, gzip and UTF-16 included."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from pytracer.common.message import N_, _

CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 8192
_GZIP_MAGIC = b"\x1f\x8b"
_ENCODINGS = ["utf_8", "gbk", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NEVER_IN_TEXT = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


class Unreadable(Exception):
    """Its argument is a template with the field `path`."""


def read_chunks(
    path: Path, problems: list[str], advance: Callable[[int], object]
) -> Generator[bytes, None, None]:
    """A damaged gzip file gives what precedes the damage, and a problem.

    `advance` is told how many bytes of the file were read.
    """
    with contextlib.ExitStack() as stack:
        file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))
        source = cast(io.BufferedIOBase, file)
        if cast(io.BufferedReader, file).peek(2)[:2] == _GZIP_MAGIC:
            source = stack.enter_context(gzip.GzipFile(fileobj=cast(IO[bytes], file)))
        chunk, told = bytearray(), 0
        try:
            while piece := source.read1(CHUNK_BYTES - len(chunk)):
                chunk += piece
                position = file.tell() if file.seekable() else told + len(piece)
                advance(position - told)
                told = position
                if len(chunk) == CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
        except (EOFError, zlib.error, gzip.BadGzipFile):
            problems.append(_("{path} is a damaged gzip file; its end is missing", path=path))
        if chunk:
            yield bytes(chunk)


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
