"""Reads a Flight Recorder dump, pickle or JSON. No code in it ever runs."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Iterator

from pytracer._readers import NotPlain
from pytracer.common.message import N_
from pytracer.ingest.dump_entries import Dump, parse_dump
from pytracer.ingest.streams import Unreadable, decode

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]")
_JSON_START = re.compile(rb'\s*(\{\s*"|\[\s*\{)')
_PICKLE_KEYS = re.compile(rb"pg_config|profiling_name|pg_status")
_JSON_KEYS = re.compile(rb'"(pg_config|profiling_name|pg_status)"\s*:')
_MOST_BYTES = 1 << 28


def is_pickle(start: bytes) -> bool:
    return bool(_PICKLE_START.match(start))


def is_json_dump(start: bytes) -> bool:
    return bool(_JSON_START.match(start) and _JSON_KEYS.search(start))


def read_dump(source: str, first: bytes, rest: Iterator[bytes]) -> Dump:
    if not _PICKLE_KEYS.search(first):
        raise Unreadable(N_("{path} is a pickle, but not a Flight Recorder dump"))
    chunks, size = [first], len(first)
    for chunk in rest:
        chunks.append(chunk)
        if (size := size + len(chunk)) > _MOST_BYTES:
            raise Unreadable(N_("{path} is too large to be a Flight Recorder dump"))
    data = b"".join(chunks)
    try:
        if not is_pickle(first):  # one reader serves both formats
            data = pickle.dumps(json.loads(decode(data)), 4)
        dump = parse_dump(source, data)
    except NotPlain:
        raise Unreadable(N_("{path} is a pickle that would run code; it was not loaded")) from None
    except (ValueError, RecursionError):
        raise Unreadable(N_("{path} is a damaged or cut-off Flight Recorder dump")) from None
    return dump
