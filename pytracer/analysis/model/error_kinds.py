"""Tells errors that another rank caused from errors of a rank's own."""

from __future__ import annotations

import re
from enum import Enum, auto

from pytracer.common.error_codes import CANN, any_of
from pytracer.common.patterns import lazy_pattern


class Failure(Enum):
    TIMEOUT = auto()
    PEER_LOST = auto()
    OTHER = auto()


_TIMEOUT = lazy_pattern(
    r"Timed out waiting|collective operation timeout|timed out in blocking wait|"
    r"failed to pass monitoredBarrier|monitoredBarrier in \d+ ms|Operation timed out|"
    r"Timeout waiting for key|"
    r"wait timeout after|Timed out after \d+ seconds waiting for clients|Socket Timeout|"
    r"client socket has timed out|Application timeout caused pair closure|\bEI000[26]\b|"
    r"RendezvousTimeoutError|Timed out initializing process group|Wait timeout|stuck notify|"
    rf"fftsplus task timeout|Notify register times out|\b{any_of(CANN['timeout'])}"
)
_PEER_LOST = lazy_pattern(
    r"Connection (closed|reset) by (remote )?peer|Read error \[|Write error \[|writev \[|"
    r"gloo.*(Broken pipe|Socket (unexpectedly )?closed|Connection refused)|Failed to recv, got 0|"
    r"ncclRemoteError|remote process exit|NCCL communicator was aborted|connectFullMesh failed|"
    r"DistNetworkError: (?!.*listen)",
    re.DOTALL,
)
_COMMUNICATION = lazy_pattern(
    r"NCCL|HCCL|nccl[A-Z]|Hccl[A-Z]|[Gg]loo|Dist(Backend|Network|Store)?Error|Rendezvous\w+Error|"
    r"\bERR02\d{3}|TCPStore|monitoredBarrier|Connection (reset|refused|closed)|Broken pipe"
)
_OWN_DEVICE = lazy_pattern(
    rf"(?:CUDA|HIP) error: |\b{any_of(CANN['npu_kernel'])}|(?:aicore|vector core) exception|"
    r"Cuda failure.{0,10}(?:an illegal|device-side)"
)
_HARDWARE = lazy_pattern(
    r"(?i:uncorrectable (ECC|NVLink)|(ECC|Nvlink)_?Uncorrectable)|fallen off the bus|GPU is lost|"
    rf"\b{any_of((*CANN['npu_lost'], *CANN['npu_memory']))}"
)
# What code raises when it goes on with the unfilled output of an aborted collective.
_AFTERMATH = lazy_pattern(
    r"DDP expects same model|more than 1EB|EOFError|UnpicklingError|negative dimension|"
    r"Storage size calculation overflowed|SymIntArrayRef expected|"
    r"DataLoader worker.*(Abort|Termin)|"
    r"NPU function error|ACL stream synchronize|The Inner error is reported|unspecified launch"
)


def is_communication_error(text: str) -> bool:
    """Whether a collective raised it, so that it is no fault of the rank's own code."""
    known = classify(text) is not Failure.OTHER or _COMMUNICATION.search(text[:4000])
    return bool(known) and "out of memory" not in text and not is_own_device_error(text)


def is_own_device_error(text: str) -> bool:
    """HCCL's kernels fail too when they give up waiting, but then the text says so."""
    return bool(_OWN_DEVICE.search(text[:4000])) and classify(text) is Failure.OTHER


def is_hardware_error(text: str) -> bool:
    """Whether no program can have caused it."""
    return bool(_HARDWARE.search(text[:4000]))


def is_aftermath(text: str) -> bool:
    return bool(_AFTERMATH.search(text[:4000]))


def classify(text: str) -> Failure:
    text = text[:4000]
    if _TIMEOUT.search(text):
        return Failure.TIMEOUT
    return Failure.PEER_LOST if _PEER_LOST.search(text) else Failure.OTHER
