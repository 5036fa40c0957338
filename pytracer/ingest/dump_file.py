"""Reads a Flight Recorder dump, pickle or JSON, into plain data. No code in it ever runs."""

from __future__ import annotations

import io
import json
import pickle
import re
import struct
from collections.abc import Iterator
from typing import Any, ClassVar

from pytracer.ingest.streams import Unreadable, decode

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_JSON_START = re.compile(rb'\s*(\{\s*"|\[\s*\{)')
_DUMP_KEYS = re.compile(rb"pg_config|profiling_name|pg_status")
_MOST_BYTES = 1 << 30
# Containers, strings, numbers and references to them. Nothing that imports or calls.
_PLAIN_OPCODES = b"\x80\x95.(01N\x88\x89JKM\x8aGX\x8cTU])}ltd\x85\x86\x87aesuqr\x94hj"


class _PlainUnpickler(pickle._Unpickler):
    """The Python implementation: its opcodes can be chosen, and damage cannot exhaust memory."""

    dispatch: ClassVar[dict[int, Any]] = {
        code: pickle._Unpickler.dispatch[code] for code in _PLAIN_OPCODES
    }


def is_pickle(start: bytes) -> bool:
    return bool(_PICKLE_START.match(start))


def is_json_dump(start: bytes) -> bool:
    return bool(_JSON_START.match(start) and _DUMP_KEYS.search(start))


def read_dump(first: bytes, rest: Iterator[bytes]) -> dict[str, Any]:
    if not _DUMP_KEYS.search(first):
        raise Unreadable("is a pickle, but not a Flight Recorder dump")
    data = bytearray(first)
    for chunk in rest:
        data += chunk
        if len(data) > _MOST_BYTES:
            raise Unreadable("is too large to be a Flight Recorder dump")
    try:
        if is_pickle(first):
            dump = _PlainUnpickler(io.BytesIO(data)).load()
        else:
            dump = json.loads(decode(bytes(data)))
    except KeyError:
        raise Unreadable(
            "is a pickle that is damaged or would run code; it was not loaded"
        ) from None
    except (
        pickle.UnpicklingError,
        struct.error,
        EOFError,
        ValueError,
        IndexError,
        TypeError,
        AttributeError,
        RecursionError,
    ):
        raise Unreadable("is a damaged or cut-off Flight Recorder dump") from None
    dump = {"entries": dump} if isinstance(dump, list) else dump
    if not isinstance(dump, dict) or not dump.keys() & {"entries", "pg_config", "pg_status"}:
        raise Unreadable("is not a Flight Recorder dump")
    return dump
