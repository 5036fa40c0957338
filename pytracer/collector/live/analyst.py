"""Asks a child process for verdicts, and keeps it, with all that it has read, until dismissed."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from pytracer.probe.children import Resident, own_module


class Analyst:
    def __init__(self) -> None:
        self._idle: list[Resident] = []  # the last verdict may be asked for during another

    def verdict(self, question: dict[str, Any], seconds: float) -> dict[str, Any] | None:
        """None if it failed or took too long, and empty if there is nothing to read."""
        with contextlib.suppress(OSError, ValueError):
            child = self._take() or Resident(own_module("pytracer.collector.live.verdict"))
            if (answer := child.ask(json.dumps(question), seconds)) is None:
                return None
            self._idle.append(child)
            return dict(json.loads(answer))
        return {}

    def dismiss(self) -> None:
        """Gives its memory back to the job."""
        while child := self._take():
            child.end()

    def _take(self) -> Resident | None:
        with contextlib.suppress(IndexError):
            while not (child := self._idle.pop()).is_alive:
                child.end()
            return child
        return None
