"""The lines of a log that a console or a collector exported as JSON, CSV or a notebook."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec

from pytracer.common.message import N_
from pytracer.ingest.records import Record, oldest_first, seconds_of
from pytracer.ingest.streams import Unreadable, as_file, decode, held, lines_as_chunks

MOST_DOCUMENT_BYTES = 1 << 28
_SAMPLE_BYTES, _SAMPLE_ROWS, _MOST_TITLE_ROWS = 1 << 16, 60, 10
# In order of preference, as `_plain_name` spells them.
_MESSAGE_NAMES = (
    *("textpayload", "message", "log", "msg", "logmessage", "logentry", "line", "logline"),
    *("content", "raw", "text", "body", "日志内容", "日志", "内容"),
)
_TIME_NAMES = ("timestamp", "time", "ts", "asctime", "date", "datetime", "timegenerated", "时间")
_TRACEBACK_NAMES = ("exc_info", "exception", "stack_trace", "traceback")
_DOCUMENT = re.compile(rb'\s*(?:\[\s*[{"]|\{\s*")')
_RECORD_KEY = re.compile(
    rf'"[@_]*(?:{"|".join(_MESSAGE_NAMES)}|cells|values)_*"\s*:|^\s*\[\s*"'.encode(), re.IGNORECASE
)
_STAMPED = re.compile(rb"\[?(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?)")
_MILLISECONDS = re.compile(r"\d\d:\d\d:\d\d,\d{3}\b")
_Path = tuple[str, ...]


def as_log(first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    """The messages, oldest first. Any other text passes unchanged."""
    sample, chunks = first[:_SAMPLE_BYTES], chain([first], rest)
    lines = [line for line in sample.split(b"\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS] if line.strip()]
    records: Iterable[Record]
    if 2 * sum(bool(_find(_parsed(line), _MESSAGE_NAMES)) for line in lines) > len(lines):
        records = _of_json_lines(as_file(chunks))
    elif _DOCUMENT.match(sample) and _RECORD_KEY.search(sample):
        data = held(chunks, MOST_DOCUMENT_BYTES)
        if not (records := _of_document(data)):
            return lines_as_chunks(io.BytesIO(data))
    elif table := _table_in(sample):
        records = _of_table(chunks, *table)
    elif _is_newest_first(lines):
        records = _of_stamped_lines(as_file(chunks))
    else:
        return chunks
    return lines_as_chunks(text.removesuffix(b"\n") + b"\n" for text in oldest_first(records))


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.rpartition(".")[2]).lower()


def _parsed(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return None


def _find(record: Any, names: Sequence[str], depth: int = 3) -> _Path:
    """Where the record has a text or a number under one of these names."""
    if not isinstance(record, dict) or not depth:
        return ()
    keys = {
        _plain_name(k): k for k, value in record.items() if isinstance(value, str | int | float)
    }
    if name := next((name for name in names if name in keys), None):
        return (keys[name],)
    paths = ((key, *_find(value, names, depth - 1)) for key, value in record.items())
    return next((path for path in paths if len(path) > 1), ())


class _Records:
    """Remembers where the last record kept its parts, since the next is mostly alike."""

    def __init__(self) -> None:
        self._paths: dict[Sequence[str], _Path] = {}

    def read(self, record: Any) -> Record | None:
        if not isinstance(text := self._part(record, _MESSAGE_NAMES), str):
            return None
        for name in record.keys() & _TRACEBACK_NAMES:
            text += f"\n{record[name]}" if isinstance(record[name], str) else ""
        return str(self._part(record, _TIME_NAMES) or ""), text.encode(errors="replace")

    def _part(self, record: Any, names: Sequence[str]) -> Any:
        for path in (self._paths.get(names), None):
            value, path = record, path or self._learn(record, names)
            with suppress(KeyError, TypeError):
                for key in path:
                    value = value[key]
                return value if path else None
        return None

    def _learn(self, record: Any, names: Sequence[str]) -> _Path:
        self._paths[names] = _find(record, names)
        return self._paths[names]


def _of_json_lines(lines: Iterable[bytes]) -> Iterator[Record]:
    """A job that logs JSON still prints its tracebacks as plain lines."""
    reader = _Records()
    return (reader.read(_parsed(line)) or ("", line) for line in lines)


def _of_document(data: bytes) -> list[Record]:
    try:
        document = json.loads(decode(data), strict=False)
        if isinstance(document, dict) and "cells" in document:
            return [("", text.encode(errors="replace")) for text in _printed(document["cells"])]
        return list(_within(document, _Records(), is_top=True))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or not re.match(rb"\s*\[\s*\{", data):
            return []  # a log that starts with its settings
        raise Unreadable(N_("{path} is a cut-off or damaged JSON export")) from None
    except (RecursionError, ValueError, TypeError, AttributeError):
        raise Unreadable(N_("{path} is a cut-off or damaged JSON export")) from None


def _printed(cells: Any) -> Iterator[str]:
    for output in (output for cell in cells for output in cell.get("outputs", ())):
        yield "".join(output.get("text", ()))
        yield from output.get("traceback", ())


def _within(value: Any, reader: _Records, is_top: bool = False) -> Iterator[Record]:
    for item in value.values() if isinstance(value, dict) else value:
        match item:
            case str() if is_top and isinstance(value, list):
                yield "", item.encode(errors="replace")
            case [str(time), str(text)] if time.isdigit():  # Loki
                yield time, text.encode(errors="replace")
            case dict() if isinstance(value, list) and (record := reader.read(item)):
                yield record
            case dict() | list():
                yield from _within(item, reader)


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(MOST_DOCUMENT_BYTES)
    return csv.reader((line.replace("\0", "") for line in lines), delimiter=separator)


def _table_in(sample: bytes) -> tuple[str, int, int | None] | None:
    """Its separator, and the columns of the message and of the time."""
    text = sample.decode("latin-1")  # keeps every byte, whatever the encoding is
    for separator in ",;\t":
        rows = list(islice(filter(any, _rows(io.StringIO(text, None), separator)), _SAMPLE_ROWS))
        for at, row in enumerate(rows[: min(_MOST_TITLE_ROWS, len(rows) - 1)]):
            body = rows[at + 1 :]
            if sum(len(other) != len(row) for other in body) > (len(body) > 4) + len(body) // 10:
                continue
            body = [other for other in body if len(other) == len(row)]
            names = [_plain_name(cell.encode("latin-1").decode(errors="ignore")) for cell in row]
            message = next((names.index(n) for n in _MESSAGE_NAMES if n in names), None)
            is_quoted = f'{separator}"' in text and not _MILLISECONDS.search(text[:200])
            if len(row) < 2 or (message is None and not is_quoted):
                continue
            columns = range(len(row))
            times = (c for c in columns if c != message and all(seconds_of(r[c]) for r in body[:3]))
            time = next(times, None)
            if message is not None:
                return separator, message, time
            if time is not None:
                others = (column for column in columns if column != time)
                return separator, max(others, key=lambda c: len({r[c] for r in body})), time
    return None


def _of_table(
    chunks: Iterator[bytes], separator: str, message: int, time: int | None
) -> Iterator[Record]:
    for row in _rows(io.TextIOWrapper(as_file(chunks), "latin-1"), separator):
        if len(row) > max(message, time or 0):
            yield "" if time is None else row[time], row[message].encode("latin-1")


def _is_newest_first(lines: list[bytes]) -> bool:
    times = [match[1] for match in map(_STAMPED.match, lines) if match]
    is_falling = times == sorted(times, reverse=True) and len(set(times)) > 2
    return is_falling and 5 * len(times) >= 4 * len(lines)


def _of_stamped_lines(lines: Iterable[bytes]) -> Iterator[Record]:
    for line in lines:
        yield (match[1].decode() if (match := _STAMPED.match(line)) else ""), line
