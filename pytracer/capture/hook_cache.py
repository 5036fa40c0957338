"""Where the hook built for a given torch is kept. Nothing here imports torch."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from pytracer.common.installation import native_directory

NOT_BUILT = "it is not built for this torch yet"


def source_directory() -> Path:
    return Path(native_directory(), "src")


def cache_directories() -> list[Path]:
    """In order of preference. Containers often have no home that can be written."""
    if given := os.environ.get("PYTRACER_CACHE"):
        return [Path(given)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(home, "pytracer"), Path(f"/tmp/pytracer-cache-{os.geteuid()}")]


def hook_name(torch_dir: str) -> str:
    """Changes with the build of torch, which also fixes its C++ ABI, and with our source."""
    digest = hashlib.sha256(os.uname().machine.encode())
    digest.update(Path(torch_dir, "version.py").read_bytes())
    for library in ("libc10.so", "libtorch_cpu.so"):
        digest.update(b"%d," % Path(torch_dir, "lib", library).stat().st_size)
    for source in sorted(source_directory().glob("*/*")):
        digest.update(source.read_bytes())
    return f"hook-{digest.hexdigest()[:20]}.so"


def hook_path(torch_dir: str) -> Path:
    """The built hook if there is one, else where it would preferably go."""
    candidates = [directory / hook_name(torch_dir) for directory in cache_directories()]
    return next((path for path in candidates if os.path.exists(path)), candidates[0])


def trusted(path: Path) -> Path:
    """Refuses code that another user could have put there."""
    for checked in (path, path.parent):
        status = checked.stat()
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022:
            raise PermissionError(f"{checked} can be written by other users")
    return path
