"""Finds the torch that a command will use, without running the command or importing torch."""

from __future__ import annotations

import os
import shutil
import subprocess

_FIND_TORCH = (
    "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
)


def torch_of(program: str) -> str | None:
    """For a Python, or a script that names one; any other program may run any Python."""
    python = python_of(program)
    if python is None:
        return None
    try:
        found = subprocess.run(
            [python, "-c", _FIND_TORCH],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=20,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return found.stdout.splitlines()[-1] if found.returncode == 0 and found.stdout else None


def python_of(program: str) -> str | None:
    path = shutil.which(program)
    if path is None or os.path.basename(path).startswith("python"):
        return path
    try:
        with open(path, "rb") as file:
            first = file.readline(1024).decode(errors="replace")
    except OSError:
        return None
    words = first[2:].split() if first.startswith("#!") else []
    pythons = (word for word in words if os.path.basename(word).startswith("python"))
    return next(filter(None, map(shutil.which, pythons)), None)
