"""What lies under a prefix of an object store: the nodes' uploads, or any other evidence."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from pytracer.common.message import _
from pytracer.common.progress_bars import counted
from pytracer.common.store import SUMMARIES, VOLUMES, Store, StoreError

_AT_ONCE = 16

_store = cache(Store)


def objects_under(url: str, problems: list[str]) -> Iterator[tuple[str, bytes]]:
    """Each with its URL. Old calls stay in the store until `read_volume` is asked for them."""
    _pieces.cache_clear()  # a running job has uploaded more since the last verdict
    try:
        store = _store(url)
        keys = list(_keys(store, ""))
    except OSError as error:
        raise StoreError(f"cannot read {url}: {error}") from None
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        fetched = pool.map(partial(_fetch, store), keys)
        for key, data in zip(counted(keys, "fetching", "file"), fetched, strict=True):
            if isinstance(data, bytes):
                yield f"{store.url}/{key}", data
            else:
                problems.append(_("{path} cannot be read: {why}", path=key, why=data))


def read_volume(url: str, name: str, offset: int, length: int) -> bytes:
    """A volume is stored in pieces, each named by its offset. No block spans two."""
    starts = _pieces(url, name)
    if not (index := bisect_right(starts, offset)):
        raise FileNotFoundError(name)
    start = starts[index - 1]
    return _store(url).get(f"{VOLUMES}/{name}/{start}", offset - start, length)


@cache
def _pieces(url: str, name: str) -> list[int]:
    return sorted(int(Path(own.key).name) for own in _store(url).entries(f"{VOLUMES}/{name}"))


def _keys(store: Store, folder: str) -> Iterator[str]:
    for entry in store.entries(folder):
        name = entry.key.rpartition("/")[2]
        if name.startswith(".") or (entry.is_folder and name in (VOLUMES, SUMMARIES)):
            continue
        yield from _keys(store, entry.key) if entry.is_folder else [entry.key]


def _fetch(store: Store, key: str) -> bytes | OSError:
    try:
        return store.get(key)
    except OSError as error:
        return error
