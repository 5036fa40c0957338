"""Appends a process's old calls to its volumes, and gives up the oldest at the disk cap."""

from __future__ import annotations

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

from pytracer.trace.calls import Calls
from pytracer.trace.events import Block
from pytracer.trace.files import volume_name
from pytracer.trace.process import Header
from pytracer.trace.trace import distinct, holds_position
from pytracer.trace.vocabulary import Op
from pytracer.trace.write import encode_compressed, encode_prelude

_VOLUMES = 8


class Archive:
    def __init__(self, directory: Path, header: Header, blocks: Sequence[Block], cap: int):
        self.blocks = list(blocks)
        self._directory, self._header, self._cap = directory, header, cap
        self._given_up: list[int] = []

    def append(self, calls: Calls) -> None:
        data = encode_compressed(calls)
        last = self.blocks[-1] if self.blocks else None
        volume, end = (last.volume, last.offset + last.length) if last else (0, 0)
        if last and (end + len(data) > self._cap // _VOLUMES or not self._path(volume).exists()):
            volume, end = volume + 1, 0
        prelude = b"" if end else encode_prelude(self._header, checksums=False)
        with open(os.open(self._path(volume), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.truncate(end)  # what an interrupted attempt left
            file.seek(end)
            file.write(prelude + data)
        place = volume, end + len(prelude), len(data)
        ids = int(calls["call"][0]), int(calls["call"][-1])
        self.blocks.append(Block(*place, len(calls), *ids, zlib.crc32(data), _positions(calls)))

    def give_up_beyond(self, budget: int) -> list[Block]:
        """Takes the oldest volumes out of the index, and returns their blocks."""
        sizes = {block.volume: block.offset + block.length for block in self.blocks}
        while len(sizes) > 1 and sum(sizes.values()) > budget:
            self._given_up.append(min(sizes))
            del sizes[min(sizes)]
        gone = [block for block in self.blocks if block.volume not in sizes]
        del self.blocks[: len(gone)]
        return gone

    def remove_given_up(self) -> None:
        """Once no index on disk names them."""
        for volume in self._given_up:
            self._path(volume).unlink(missing_ok=True)

    def _path(self, volume: int) -> Path:
        return self._directory / volume_name(self._header, volume)


def _positions(calls: Calls) -> tuple[tuple[int, int, int], ...]:
    own = calls.take(holds_position(calls) & (calls["op"] <= Op.COALESCED) & (calls["seq"] > 0))
    by_group = ((id_, own["seq"][own["group"] == id_]) for id_ in distinct(own["group"]))
    return tuple((id_, int(seqs.min()), int(seqs.max())) for id_, seqs in by_group)
