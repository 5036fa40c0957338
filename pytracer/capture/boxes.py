"""Ties the objects that the dispatcher hands to a kernel to the ones that Python code holds."""

from __future__ import annotations

import ctypes
from typing import Any


def address(instance: Any) -> int:
    """The C++ object behind a pybind11 instance. Holding a Work would hold its tensors."""
    return _pointer_at(id(instance) + object.__basicsize__)


def address_in(boxed: Any) -> int:
    """The same for a boxed one, or 0 if it is empty. torch 2.1 has no `unbox`."""
    capsule = boxed.capsule  # must outlive the read
    return _pointer_at(address(capsule))


def _pointer_at(location: int) -> int:
    return ctypes.c_size_t.from_address(location).value
