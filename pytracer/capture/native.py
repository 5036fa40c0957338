"""libpytracer.so, through ctypes, so that it works in any Python. See csrc/recorder/recorder.h."""

from __future__ import annotations

import ctypes
import json
import os
import zlib
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from functools import cache
from typing import Any

from pytracer.common.installation import library_path
from pytracer.trace.vocabulary import NO_GROUP, NO_PEER, UNKNOWN_COUNT


class NativeCall(ctypes.Structure):
    _fields_ = (
        ("layer", c_uint8),
        ("op", c_uint8),
        ("dtype", c_uint8),
        ("reduce_op", c_uint8),
        ("flags", ctypes.c_uint16),
        ("group", c_int32),
        ("peer", c_int32),
        ("tag", c_int32),
        ("count_in", c_int64),
        ("count_out", c_int64),
        ("splits", ctypes.POINTER(c_int64)),
        ("split_count", ctypes.c_uint32),
    )

    def set_splits(self, splits: Sequence[int]) -> None:
        self.splits = (c_int64 * len(splits))(*splits)
        self.split_count = len(splits)


def new_call(layer: int, op: int, group: int = NO_GROUP) -> NativeCall:
    return NativeCall(layer, op, 0, 0, 0, group, NO_PEER, 0, UNKNOWN_COUNT, UNKNOWN_COUNT)


_PROTOTYPES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "pytracer_begin": (c_uint64, ctypes.POINTER(NativeCall)),
    "pytracer_mark": (None, c_uint64, c_uint8, c_int64),
    "pytracer_enter_op": (c_uint64, ctypes.POINTER(NativeCall)),
    "pytracer_leave_op": (None,),
    "pytracer_watch_wait": (None, c_uint64),
    "pytracer_end_wait": (None, c_uint64, c_bool),
    "pytracer_fail": (None, c_uint64, c_int32, c_char_p),
    "pytracer_reject": (None, c_uint64, ctypes.POINTER(NativeCall)),
    "pytracer_resolve_source": (None, c_uint64, c_int32, c_int32, c_int32),
    "pytracer_step": (c_uint64,),
    "pytracer_landmark": (None, c_uint8),
    "pytracer_new_group": (c_int32,),
    "pytracer_event": (None, c_char_p, c_char_p),
    "pytracer_set_label": (c_int32, c_int32),
    "pytracer_warn": (None, c_char_p),
    "pytracer_notice": (None, c_char_p),
    "pytracer_site": (c_int32,),
    "pytracer_probe_layout": (None, c_void_p, c_char_p, c_size_t),
    "pytracer_set_layout": (None, c_void_p),
    "pytracer_enter_backward": (None,),
    "pytracer_leave_backward": (None,),
    "pytracer_exiting": (None, c_int),
    "pytracer_lacks_marks": (c_bool,),
    "pytracer_last_routine_call": (c_uint64,),
    "pytracer_recording": (c_bool,),
    "pytracer_reload_settings": (c_bool,),
    "pytracer_directory": (c_char_p,),
}


@cache
def library() -> ctypes.PyDLL:
    # PyDLL keeps the GIL. Giving it up costs milliseconds when another thread is busy.
    loaded = ctypes.PyDLL(None)  # type: ignore[arg-type, unused-ignore]
    if not hasattr(loaded, "pytracer_begin"):
        loaded = ctypes.PyDLL(library_path(), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def trace_libraries() -> None:
    """Binds NCCL and HCCL callers to the shims, as preloading would have."""
    if hasattr(library(), "pytracer_bind_shims"):
        library().pytracer_bind_shims()


def encode(text: str) -> bytes:
    return text.encode(errors="replace").replace(b"\0", b" ")


def event(name: str, /, **data: object) -> None:
    """Records an event, and with that starts this process's trace if it has none."""
    library().pytracer_event(name.encode(), json.dumps(data, default=str).encode())


def warn(text: str) -> None:
    library().pytracer_warn(encode(text))


def notice(text: str) -> None:
    library().pytracer_notice(encode(text))


def directory() -> str:
    """Where this process's trace goes."""
    return os.fsdecode(library().pytracer_directory())


def label_id(text: str) -> int:
    """Equal on every rank, and never 0."""
    return zlib.crc32(encode(text)) & 0x7FFFFFFF or 1
