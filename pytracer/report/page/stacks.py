"""Stacks for the page: each distinct frame and stack is stored once."""

from __future__ import annotations

from collections.abc import Sequence

from pytracer.common.frames import own_frames, package_of
from pytracer.trace.process import Frame, Process


class StackTable:
    def __init__(self) -> None:
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[Frame, ...], int] = {(): 0}
        self._by_sites: dict[int, dict[int, int]] = {}

    def add(self, stack: Sequence[Frame]) -> int:
        return self._stacks.setdefault(tuple(stack), len(self._stacks))

    def add_sites(self, process: Process, sites: list[int]) -> list[int]:
        # Ranks that run the same code define the same sites, so most are never parsed.
        known = self._by_sites.setdefault(process.code_key, {})
        known.update((site, self.add(process.stack(site))) for site in sites if site not in known)
        return [known[site] for site in sites]

    def to_json(self) -> dict[str, object]:
        stacks = [
            {"all": self._ids(shown), "own": self._ids(own_frames(shown))}
            for shown in map(without_tracer, self._stacks)
        ]
        return {"stacks": stacks, "frames": [[f.file, f.line, f.function] for f in self._frames]}

    def _ids(self, frames: Sequence[Frame]) -> list[int]:
        return [self._frames.setdefault(frame, len(self._frames)) for frame in frames]


def without_tracer(stack: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in stack if package_of(frame) != "pytracer"]
