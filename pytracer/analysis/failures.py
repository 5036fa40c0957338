"""Tells errors that another rank caused from errors of a rank's own."""

from __future__ import annotations

import re
from enum import Enum


class Failure(Enum):
    TIMEOUT = "timed out"
    PEER_LOST = "lost its connection to a peer"
    OTHER = "failed"


_TIMEOUT = re.compile(
    r"Timed out waiting|collective operation timeout|timed out in blocking wait|"
    r"failed to pass monitoredBarrier|monitoredBarrier in \d+ ms|Operation timed out|"
    r"wait timeout after|Timed out after \d+ seconds waiting for clients|Socket Timeout|"
    r"client socket has timed out|Application timeout caused pair closure|\bEI000[26]\b"
)
_PEER_LOST = re.compile(
    r"Connection (closed|reset) by (remote )?peer|Read error \[|Write error \[|writev \[|"
    r"gloo.*(Broken pipe|Socket (unexpectedly )?closed|Connection refused)|Failed to recv, got 0|"
    r"ncclRemoteError|remote process exit|NCCL communicator was aborted|connectFullMesh failed|"
    r"DistNetworkError: (?!.*listen)",
    re.DOTALL,
)


def classify(text: str) -> Failure:
    text = text[:4000]
    if _TIMEOUT.search(text):
        return Failure.TIMEOUT
    return Failure.PEER_LOST if _PEER_LOST.search(text) else Failure.OTHER
