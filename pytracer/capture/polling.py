"""Notes a peer that this process dials again and again, as a submitter does while it polls.

Such a connection is over in a millisecond, so no snapshot would ever see it.
"""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REPEATS = 3
_NOTE_EVERY_SECONDS = 0.5


def note_path(spool: str, pid: int) -> str:
    """It holds the peer, and the seconds between the last two notes."""
    return f"{spool}/polls-{pid}"


def watch_dials(sockets: Any, spool: str) -> None:
    original = sockets.socket.connect
    dialled: list[Any] = []  # the last few addresses
    noted_at = 0.0

    def note(address: Any) -> None:
        nonlocal noted_at
        dialled[:] = [*dialled[-2 * _REPEATS :], address]
        gap = time.monotonic() - noted_at
        if dialled.count(address) < _REPEATS:
            noted_at += gap
        elif gap >= _NOTE_EVERY_SECONDS:
            noted_at += gap
            host = f"[{address[0]}]" if ":" in address[0] else address[0]
            with open(note_path(spool, os.getpid()), "w", encoding="utf-8") as file:
                file.write(f"{host}:{address[1]} {gap:.1f}")

    def connect(self: Any, address: Any, /) -> Any:
        try:
            if type(address) is tuple and self.type == sockets.SOCK_STREAM:
                note(address)
        except Exception:
            pass  # the call below says what is wrong with the address
        return original(self, address)

    sockets.socket.connect = connect
