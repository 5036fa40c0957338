"""How a build of torch reaches NCCL, read from its files without importing it."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Literal

_DYNAMIC_SYMBOLS = 11


def nccl_linkage(torch_dir: str | Path) -> Literal["shared", "static", "absent"]:
    """The shims see NCCL's calls only where it is `shared`."""
    for file in ("libtorch_cuda.so", "libtorch_hip.so"):
        names = _dynamic_names(Path(torch_dir, "lib", file))
        if b"libnccl.so" in names or b"librccl.so" in names:
            return "shared"
        if b"ProcessGroupNCCL" in names:
            return "static"
    return "absent"


def _dynamic_names(path: Path) -> bytes:
    """The string table that holds a 64-bit library's symbols and the libraries that it needs."""
    try:
        with path.open("rb") as file:
            table_at, entry_bytes, count = struct.unpack("<40xQ10xHH2x", file.read(64))
            file.seek(table_at)
            sections = [
                struct.unpack_from("<4xI16xQQI", file.read(entry_bytes)) for _ in range(count)
            ]
            link = next(link for kind, _, _, link in sections if kind == _DYNAMIC_SYMBOLS)
            _, start, size, _ = sections[link]
            file.seek(start)
            return file.read(min(size, path.stat().st_size))
    except (OSError, ValueError, OverflowError, struct.error, StopIteration, IndexError):
        return b""
