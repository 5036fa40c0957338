"""Loads csrc/boxes, which reads a call's arguments without asking torch through Python.

Where this torch keeps each thing is found out from objects whose contents are known. If anything is
not found, the Python hook goes on asking, which takes twice as long.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import struct
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from pytracer.capture.boxes import address
from pytracer.common.installation import native_directory

_WORD, _SLOT_BYTES = 8, 16
_MOST_BYTES = 160  # into an object
_REDUCTIONS = {"PRODUCT": 2, "MIN": 3, "MAX": 4, "BOR": 6, "BXOR": 7}
_QUERIES = ("numel", "dim", "dtype", "device_type", "size")
_Read = Callable[[int, int], bytes]


class QuickReader(Protocol):
    def enter(
        self, plan: bytes, arguments: tuple[Any, ...], in_backward: bool, /
    ) -> tuple[int, bool] | None:
        """As `pytracer_enter_op`, and whether the call is on gloo. None if it cannot read it."""

    def learn_dtype(self, tensor: Any, dtype: int, /) -> None: ...

    def address(self, instance: Any, /) -> int: ...

    def bits_of(self, keys: Any, /) -> int:
        """Of a DispatchKeySet, which is one word."""

    def address_in(self, boxed: Any, /) -> int: ...


def load_quick_reader(torch: Any, group: Any, groups: Mapping[int, Any]) -> QuickReader | None:
    """`group` is any process group. `groups` must never be freed."""
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    try:
        # Through the kernel, so that a wrong guess is an error and no crash.
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            offsets = _offsets(torch, group, lambda at, size: os.pread(memory.fileno(), size, at))
        shim = ctypes.PyDLL(os.path.join(os.path.dirname(torch.__file__), "lib/libtorch_cpu.so"))
        queries = [getattr(shim, f"aoti_torch_get_{of}") for of in _QUERIES]
        devices = shim.aoti_torch_device_type_cpu(), shim.aoti_torch_device_type_meta()
        module = _extension()
    except Exception:  # an old torch lacks one thing, and a new one may differ in any
        return None
    objects = map(id, (torch._C.ScriptObject, torch.Tensor, torch.nn.Parameter, groups))
    functions = (ctypes.cast(query, ctypes.c_void_p).value for query in queries)
    is_set = module.set_layout(struct.pack("9P6i", *objects, *functions, *offsets, *devices))
    return module if is_set else None


def _extension() -> Any:
    path = os.path.join(native_directory(), "_boxes.abi3.so")
    if not (spec := importlib.util.spec_from_file_location("pytracer._boxes", path)):
        raise ImportError(path)
    return importlib.util.module_from_spec(spec)


def _offsets(torch: Any, group: Any, read: _Read) -> tuple[int, int, int, int]:
    def word(at: int) -> int:
        return int(struct.unpack("P", read(at, _WORD))[0])

    def holds_group(offset: int) -> bool:
        first, end = struct.unpack("2P", read(word(address(boxed)) + offset, 2 * _WORD))
        return bool(end - first == _SLOT_BYTES and word(first) == address(group))

    boxed = group.boxed()
    kind = torch.distributed.ReduceOp
    reductions = {code: kind(getattr(kind, name)) for name, code in _REDUCTIONS.items()}
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(0, device="cpu")
        implementation = tensor._cdata
    return (
        object.__basicsize__,
        _first(holds_group),
        _first(lambda at: all(read(address(own) + at, 1)[0] == n for n, own in reductions.items())),
        _first(lambda at: word(id(tensor) + at) == implementation),
    )


def _first(fits: Callable[[int], bool]) -> int:
    for offset in range(0, _MOST_BYTES, 4):
        try:
            if fits(offset):
                return offset
        except (OSError, OverflowError):
            continue
    raise ValueError("not found")
