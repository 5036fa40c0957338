"""The types that the analyser relies on in each event. A file that breaks them is damaged.

A shape is a type; a tuple, for a row; a list of one shape, for any number; a set, for one of its
words; or a dictionary, whose keys are optional unless they end in `!`, and where `*` is any key.
"""

from __future__ import annotations

from typing import Any

from pytracer.trace.event import Event

_STACK = [(str, int, str)]
_STATE = {"began", "ended", "failed"}
_TEXT = {"text": str, "quote": str}
_DEVICE = {"id!": str, "pids": [int], **dict.fromkeys(("name", "health", "uuid", "bus"), str)}
_SHAPES: dict[str, dict[str, Any]] = {
    "rank": {"rank!": int, "world_size": int, "store": str},
    "group": {
        "id!": int,
        "key!": str,
        "aligned": bool,
        **dict.fromkeys(("size", "index", "device", "card"), int),
        **dict.fromkeys(("name", "description", "backend", "layer", "ranks"), str),
        **dict.fromkeys(("visible", "uuid", "bus"), str),
    },
    "comm_init": {
        "call!": int,
        "state!": _STATE,
        "members": [int],
        "meeting": str,
        **dict.fromkeys(("group", "parent", "split"), int),
        **_TEXT,
    },
    "comm_error": {"group": int, **_TEXT},
    "phase": {
        "name!": str,
        "state!": _STATE,
        **dict.fromkeys(("site", "ordinal"), int),
        **dict.fromkeys(("ranks", "endpoint"), str),
        **_TEXT,
    },
    "position": {"group!": int, "issued": int, "finished": int, **_TEXT},
    "pg_status": {"group!": int, "queued!": int, "finished!": int},
    "driver_error": {"code!": int},
    "exception": {"stack": _STACK, **_TEXT},
    "exit": {"how!": {"exit", "signal", "vanished", "exception"}, "code": int, **_TEXT},
    "process": {
        "command": [str],
        "environment": {"*": str},
        "versions": {"*": str},
        "parent": int,
        "cpus": int,
        "affinity": str,
        "device": str,
    },
    "launch": {
        "state!": _STATE,
        "endpoint": str,
        "nodes": int,
        "per_node": int,
        **_TEXT,
    },
    "neighbours": {"ranks!": [int]},
    "snapshot": {
        "state": str,
        "threads": [{"stack": _STACK}],
        "native": [(str, str)],
        "sockets": [(str, str, str)],
        "lock": {"path!": str, "holder": int},
        **dict.fromkeys(("cpu", "runnable"), float),
        **dict.fromkeys(("round", "quiet_ns", "wakeups", "io_bytes", "idle_cpus"), int),
    },
    "devices": {"devices": [_DEVICE], "problem": str},
    "lost": {"records": int},
    "trimmed": {"calls!": int, "max_mb!": float},
    "history": {
        **dict.fromkeys(("group!", "through!", "total!", "stride!"), int),
        "digests!": [int],
        "stretches!": [{"first!": int, "count!": int, "kinds!": [list], "order!": str}],
    },
    "stated": {"what!": str, "order": int, "last": int, "named": [int], "fields": {}, **_TEXT},
    "alive": {"polled_ns": int},
}
# There can be thousands of these, and only a process's last one is read.
ONLY_THE_LAST_IS_READ = "alive"


def is_well_formed(event: Event) -> bool:
    """Events of other names have readers that take any value."""
    shape = _SHAPES.get(event.name)
    return shape is None or _fits(event.data, shape)


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, type):
        if shape in (int, float) and type(value) is int:
            return -(2**63) <= value < 2**63
        return type(value) is shape
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has(value, *pair) for pair in shape.items())
    if isinstance(shape, set):
        return isinstance(value, str) and value in shape
    if not isinstance(value, (list, tuple)):
        return False
    if isinstance(shape, tuple):
        return len(value) == len(shape) and all(map(_fits, value, shape))
    return all(_fits(item, shape[0]) for item in value)


def _has(data: dict[str, Any], key: str, shape: Any) -> bool:
    if key in data:
        return _fits(data[key], shape)
    if key[-1] == "!":
        return _fits(data.get(key[:-1]), shape)
    return key != "*" or all(_fits(item, shape) for item in data.values())
