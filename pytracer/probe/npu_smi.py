"""Reads the table that `npu-smi info` prints, also when it is pasted into a log."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

_BUS = re.compile(r"[0-9A-Fa-f]{4}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d|NA")
_CARD = re.compile(r"(\d{1,6}) +(\S*[A-Za-z]\S*)")
_NUMBERS = re.compile(r"\d{1,6}( +\d{1,6})?")
_HEALTH = re.compile(r"[A-Za-z]+")


def parse_npu_smi(lines: Iterable[str]) -> list[dict[str, Any]]:
    """The `devices` of a `devices` event. Text before a row's first bar is ignored."""
    chips: dict[tuple[int, int], dict[str, Any]] = {}
    card: tuple[int, str, str] | None = None
    for line in lines:
        cells = [cell.strip() for cell in line.split("|")[1:]]
        if len(cells) < 3:
            continue
        if (named := _CARD.fullmatch(cells[0])) and _HEALTH.fullmatch(cells[1]):
            card = int(named[1]), named[2], cells[1]
            chips[card[0], -1] = _device(card[0], card, "")  # in case the paste ends here
        elif _NUMBERS.fullmatch(cells[0]):
            numbers = [int(word) for word in cells[0].split()]
            if card and _BUS.fullmatch(cells[1]):
                # Cards with several chips give each chip's own id after its number on the card.
                chips.pop((card[0], -1), None)
                id_ = numbers[1] if len(numbers) > 1 else card[0]
                chips[card[0], numbers[0]] = _device(id_, card, cells[1])
                if id_ != card[0] or numbers[0]:
                    chips[card[0], numbers[0]] |= {"board": card[0], "chip": numbers[0]}
            elif cells[1].isdecimal() and (chip := chips.get((numbers[0], numbers[-1]))):
                chip["pids"] += [int(cell) for cell in (cells[1], *cells[4:5]) if cell.isdecimal()]
    return list(chips.values())


def _device(id_: int, card: tuple[int, str, str], bus: str) -> dict[str, Any]:
    return {"id": f"npu:{id_}", "name": card[1], "health": card[2], "bus": bus, "pids": []}
