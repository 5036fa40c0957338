"""Saves the user's functions that call sites pass through, so that analysis works elsewhere."""

from __future__ import annotations

import ast
import hashlib
import os
import stat
import tokenize
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from pytracer.collector.collector import Collector, Recording
from pytracer.collector.scrubbed_code import scrubbed
from pytracer.common.frames import package_of_file
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event

_SETTING = "PYTRACER_SOURCE"
_LARGEST_FILE = 1 << 20
_MOST_BYTES_PER_PROCESS = 1 << 18
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class _Saved:
    is_wanted: bool = field(default_factory=lambda: os.environ.get(_SETTING) != "0")
    loaded_ns: int = 0  # a file that changed later is not the one that the process runs
    files: dict[str, _File | None] = field(default_factory=dict)
    functions: set[tuple[str, int]] = field(default_factory=set)
    size: int = 0


class SourceSaver:
    def __init__(self) -> None:
        self._saved: dict[Recording, _Saved] = defaultdict(_Saved)

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        own = self._saved[recording]
        for event in events:
            if event.name == "process" and event.data.get("environment", {}).get(_SETTING) == "0":
                own.is_wanted = False
        found = []
        for event in (event for event in events if event.name == "site" and own.is_wanted):
            own.loaded_ns = own.loaded_ns or event.time_ns
            for _id, file, line, function in event.data.get("new_frames", ()):
                if package_of_file(file) is None and own.size < _MOST_BYTES_PER_PROCESS:
                    found += _new_events(own, recording.feed.pid, file, line, function)
        if found:  # at once: the process may have ended, and then nothing else is written
            with suppress(OSError):
                recording.file.append(None, found)
        if recording.feed.finished:
            del self._saved[recording]

    def tick(self, collector: Collector) -> None:
        return

    def close(self, collector: Collector, hurry: bool) -> None:
        return


def _new_events(own: _Saved, pid: int, name: str, line: int, function: str) -> list[Event]:
    events = []
    if name not in own.files:
        own.files[name] = read = _read(os.path.join(f"/proc/{pid}/cwd", name), own.loaded_ns)
        if read:
            events.append(Event("source", own.loaded_ns, {"file": name, "digest": read.digest}))
    file = own.files[name]
    first, code = file.function_at(line, function) if file else (0, "")
    if code and (name, first * (function != "<module>")) not in own.functions:
        own.functions.add((name, first * (function != "<module>")))
        own.size += len(code)
        data = {"file": name, "name": function, "line": first, "code": code}
        events.append(Event("function", own.loaded_ns, data))
    return events


def _read(path: str, loaded_ns: int) -> _File | None:
    with suppress(OSError, ValueError, SyntaxError, RecursionError, tokenize.TokenError):
        status = os.stat(path)
        is_small = stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_FILE
        if is_small and status.st_mtime_ns <= loaded_ns:
            with tokenize.open(path) as file:
                return _parsed(file.read())
    return None


class _File:
    def __init__(self, text: str):
        self.digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        self._lines = (code := scrubbed(text)).split("\n")
        self._spans = [
            (
                node.name,
                min(part.lineno for part in (node, *node.decorator_list)),
                node.end_lineno or 0,
            )
            for node in ast.walk(ast.parse(code))
            if isinstance(node, _DEFINITIONS)
        ]

    def function_at(self, line: int, name: str) -> tuple[int, str]:
        """Its first line and its text. A module comes without its functions and classes."""
        if name != "<module>":
            own = (span for span in self._spans if span[0] == name and span[1] <= line <= span[2])
            _name, first, last = max(own, default=("", 1, 0))
            return first, "\n".join(self._lines[first - 1 : last])
        lines = list(self._lines)
        for _name, first, last in reversed(self._spans):  # inner ones first
            indent = self._lines[first - 1].removesuffix(self._lines[first - 1].lstrip())
            lines[first - 1 : last] = [f"{indent}pass", *[""] * (last - first)]
        return 1, "\n".join(lines)


_parsed = lru_cache(maxsize=64)(_File)  # a node's ranks run the same files
