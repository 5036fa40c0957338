"""Hands each report to programs: as verdict.json, and to the user's command."""

from __future__ import annotations

import json
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Literal

from pytracer.collector.live.boards import Board
from pytracer.collector.live.on_verdict import OnVerdict
from pytracer.probe.background import in_background

Occasion = Literal["verdict", "cleared", "ended"]
_AT_EXIT_SECONDS = 7


class Bulletin:
    def __init__(self, board: Board, command: OnVerdict | None):
        self._board, self._command = board, command
        self._last: Future[None] | None = None

    def publish(self, report: dict[str, Any], occasion: Occasion) -> None:
        self._last = in_background(partial(self._deliver, self._last, report, occasion))

    def close(self) -> None:
        wait(filter(None, [self._last]), _AT_EXIT_SECONDS)
        if self._command:
            self._command.close()

    def _deliver(
        self, before: Future[None] | None, report: dict[str, Any], occasion: Occasion
    ) -> None:
        wait(filter(None, [before]))
        text = (json.dumps({**report, "event": occasion}) + "\n").encode()
        # The node that led before this one may have told of it.
        is_news = occasion == "cleared" or report["id"].encode() not in self._board.last_report()
        self._board.save_report(text)
        if self._command and is_news and occasion != "ended":
            self._command.tell(text)
