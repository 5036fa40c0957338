"""Ties the objects that the dispatcher hands to a kernel to the ones that Python code holds."""

from __future__ import annotations

import ctypes
from typing import Any

_word_at, _HEAD_BYTES = ctypes.c_size_t.from_address, object.__basicsize__


def address(instance: Any) -> int:
    """The C++ object behind a pybind11 instance. Holding a Work would hold its tensors."""
    return _word_at(id(instance) + _HEAD_BYTES).value


def address_in(boxed: Any) -> int:
    """The same for a boxed one, or 0 if it is empty. torch 2.1 has no `unbox`."""
    capsule = boxed.capsule  # must outlive the read
    return _word_at(address(capsule)).value
