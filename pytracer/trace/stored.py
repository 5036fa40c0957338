"""A process's calls where they lie on disk: the recent ones, and old ones in blocks."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from pytracer._readers import read_calls
from pytracer.common.errors import PytracerError
from pytracer.common.message import N_, _
from pytracer.trace.calls import Calls, merged
from pytracer.trace.events import Block, Past
from pytracer.trace.files import ReadBeside, volume_name
from pytracer.trace.process import Header, Storage, Stretch
from pytracer.trace.volumes import decode_block, read_from

_MOST_TRIES = 3


class Replaced(PytracerError):
    """The collector has rewritten the file since its outline was read."""


class Extent(Struct, frozen=True):
    """A trace file, as far as its outline went: the job may have written more since."""

    path: str
    data: bytes | None  # the contents of one that is not on disk
    identity: int
    whole_bytes: int

    def stretch(self, start: int = 0, end: int = 2**63) -> Stretch:
        file = os.fsencode(self.path) if self.data is None else memoryview(self.data)
        return file, self.identity, start, min(end, self.whole_bytes)

    def calls(self, start: int = 0, end: int = 2**63) -> Calls:
        if (table := read_calls(self.stretch(start, end))) is None:
            raise Replaced(f"{self.path} changed while it was read; try again")
        return Calls.in_table(table)


class _Indexed(Storage):
    def __init__(self, extent: Extent, past: Past | None, index: str):
        self.extent, self.past, self._index = extent, past, index

    @property
    def blocks(self) -> Sequence[Block]:
        return msgspec.json.decode(self._index, type=tuple[Block, ...]) if self._index else ()


class CollectorsFile(_Indexed):
    """It holds the recent calls, and an index of the blocks in the volumes beside it."""

    def __init__(
        self,
        extent: Extent,
        past: Past | None,
        index: str,
        header: Header,
        beside: ReadBeside | None,
        reopen: Callable[[Path], Storage],
    ):
        super().__init__(extent, past, index)
        self._header, self._beside, self._reopen = header, beside, reopen

    @property
    def recent_stretch(self) -> Stretch:
        return self.extent.stretch()

    def read(self, blocks: Sequence[Block] | None) -> Calls:
        recent = self._recent()  # first, since it may bring a newer index
        old = map(self._block, self.blocks if blocks is None else blocks)
        return merged([*(calls for calls in old if calls is not None), recent])

    def _recent(self) -> Calls:
        for _try in range(_MOST_TRIES):
            try:
                return self.extent.calls()
            except Replaced:
                if isinstance(fresh := self._reopen(Path(self.extent.path)), _Indexed):
                    self.extent, self.past, self._index = fresh.extent, fresh.past, fresh._index
        return self.extent.calls()

    def _block(self, block: Block) -> Calls | None:
        name = volume_name(self._header, block.volume)
        beside = self._beside or partial(read_from, Path(self.extent.path).parent)
        try:
            return decode_block(block, beside(name, block.offset, block.length))
        except (OSError, ValueError):
            lost = N_("{path}, which holds older calls, is missing or damaged")
            self.problem = self.problem or _(lost, path=name)
            return None


class SketchedFile(_Indexed):
    """A long file with all its calls, as format 1 has them. Its blocks are stretches of it."""

    def __init__(self, extent: Extent, past: Past, index: str, recent: str):
        super().__init__(extent, past, index)
        self._recent = msgspec.json.decode(recent, type=tuple[Block, ...])

    def read(self, blocks: Sequence[Block] | None) -> Calls:
        if blocks is None:
            return self.extent.calls()
        stretches: list[list[Block]] = []
        for block in sorted({*blocks, *self._recent}, key=lambda block: block.volume):
            if not stretches or stretches[-1][-1].volume + 1 < block.volume:
                stretches.append([])
            stretches[-1].append(block)
        return merged([self._stretch(own) for own in stretches])

    def _stretch(self, blocks: list[Block]) -> Calls:
        """Its batches also hold other calls, whose latest rows may lie elsewhere."""
        calls = self.extent.calls(blocks[0].offset, max(b.offset + b.length for b in blocks))
        bounds = np.searchsorted(calls["call"], (blocks[0].first_call, blocks[-1].last_call + 1))
        return calls.between(*bounds)
