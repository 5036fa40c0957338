"""Tells the recorder where this Python keeps its frames. See csrc/recorder/python_frames.h."""

from __future__ import annotations

import atexit
import ctypes
import json
import sys
import sysconfig
from functools import cache

from pytracer.capture import native

_FIELDS = (
    "thread_cframe",
    "current_frame",
    "frame_previous",
    "frame_code",
    "frame_instruction",
    "frame_owner",
    "code_file",
    "code_name",
    "code_first_line",
    "code_bytecode",
    "ascii_data",
    "compact_data",
)

# offsetof() from each version's headers, for 64-bit builds with the GIL.
_OFFSETS = {
    (3, 10): (-1, 24, 24, 32, 96, -1, 104, 112, 40, -1, 48, 72),
    (3, 11): (56, 8, 48, 32, 56, -1, 112, 120, 72, 184, 48, 72),
    (3, 12): (56, 0, 8, 0, 56, 70, 112, 120, 68, 192, 40, 56),
    (3, 13): (-1, 72, 8, 0, 56, 70, 112, 120, 68, 200, 40, 56),
    (3, 14): (-1, 72, 8, 0, 56, 74, 112, 120, 68, 208, 40, 56),
    (3, 15): (-1, 72, 8, 0, 56, 74, 112, 120, 68, 208, 40, 56),
}


class _Layout(ctypes.Structure):
    _fields_ = (
        ("thread_state", ctypes.c_void_p),
        ("line_at", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in _FIELDS),
    )


@cache
def enable_call_sites() -> bool:
    layout = _layout()
    if layout is None or not _reads_own_frames(layout):
        return False
    native.library().pytracer_set_layout(ctypes.byref(layout))
    # Shutdown frees the frames of daemon threads that may still be in collectives.
    atexit.register(native.library().pytracer_set_layout, None)
    return True


def _layout() -> _Layout | None:
    offsets = _OFFSETS.get(sys.version_info[:2])
    unusual = (
        sys.implementation.name != "cpython"
        or sys.version_info.releaselevel != "final"
        or sys.maxsize < 2**32
        or hasattr(sys, "gettotalrefcount")
        or sysconfig.get_config_var("Py_GIL_DISABLED")
    )
    if offsets is None or unusual:
        return None
    functions = (ctypes.pythonapi.PyGILState_GetThisThreadState, ctypes.pythonapi.PyCode_Addr2Line)
    return _Layout(*(ctypes.cast(function, ctypes.c_void_p) for function in functions), *offsets)


def _reads_own_frames(layout: _Layout) -> bool:
    buffer = ctypes.create_string_buffer(32768)
    native.library().pytracer_probe_layout(ctypes.byref(layout), buffer, len(buffer))
    caller = sys._getframe(1)
    seen = json.loads(buffer.value)
    return bool(seen[4:] == [caller.f_lineno, caller.f_code.co_name])
