"""Has the kernel fetch the next files while these are read. Cold reads would dominate."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from pytracer._readers import will_read

_Item = TypeVar("_Item")
_FILES_AT_ONCE = 64
_BATCHES_AHEAD = 4
_BYTES_PER_FILE = 2 << 20


def read_ahead(items: Iterable[_Item], paths: Sequence[str | os.PathLike[str]]) -> Iterator[_Item]:
    """Yields the items, each of which stands for the file at its place in `paths`."""
    with ThreadPoolExecutor(_BATCHES_AHEAD) as pool:
        asked = _FILES_AT_ONCE  # a small job starts no thread
        for index, item in enumerate(items):
            while asked < min(len(paths), index + _BATCHES_AHEAD * _FILES_AT_ONCE):
                batch = paths[asked : asked + _FILES_AT_ONCE]
                pool.submit(will_read, list(map(os.fsencode, batch)), _BYTES_PER_FILE)
                asked += _FILES_AT_ONCE
            yield item
