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

CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 8192
_GZIP_MAGIC = b"\x1f\x8b"
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NEVER_IN_TEXT = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_NOT_ASCII = re.compile("[\x80-\xff]+")


class Unreadable(Exception):
    """Its text completes a sentence that starts with the file's name."""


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
            problems.append(f"{path} is a damaged gzip file; its end is missing")
        if chunk:
            yield bytes(chunk)


def as_text(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks in an encoding that contains ASCII, with lines that end in a line feed."""
    chunks: Iterator[bytes] = chain([first], rest)
    if encoding := _wide_encoding(first[:_SAMPLE_BYTES]):
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    first = next(chunks, b"")
    sample = first[:_SAMPLE_BYTES].replace(b"\0", b"")
    if len(_NEVER_IN_TEXT.findall(sample)) > 8 + len(sample) // 16:
        raise Unreadable("is a binary file, not a trace, a log or a Flight Recorder dump")
    chunks = chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    if b"\n" not in first:
        return (chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def decode(data: bytes) -> str:
    """One log can mix UTF-8, GBK and broken bytes, and none of them may swallow an ASCII byte.

    So each run of other bytes is decoded alone, where a detector would pick one encoding for all.
    """
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _NOT_ASCII.sub(_decode_run, data.decode("latin-1"))


def _decode_run(run: re.Match[str]) -> str:
    data = run[0].encode("latin-1")
    for encoding in ("utf-8", "gbk"):
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode(encoding)
    return data.decode(errors="replace")


def _wide_encoding(sample: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if sample.startswith(mark):
            return encoding
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) // 8 and min(even, odd) < max(even, odd) // 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
