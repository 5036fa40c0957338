"""The data of a `process` event. A rank describes itself; the collector describes the rest."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from pytracer.common.libraries import LIBRARIES
from pytracer.common.ranges import fold
from pytracer.common.redaction import redact_command, relevant_environment

_PACKAGES = re.compile(
    r"(torch|torch_npu|deepspeed|transformers|accelerate|datasets|llamafactory|megatron_core|numpy"
    r"|lightning|pytorch_lightning|ray|triton|flash_attn|peft|trl|nvidia_nccl_cu\d+)"
    r"-([^-]+)\.dist-info",
    re.IGNORECASE,
)
_PACKAGE_DIRECTORY = re.compile(r"/.*?/(?:site|dist)-packages(?=/)")
_PYTHON = re.compile(r"/(?:lib)?python(3\.\d+)")
_LIBRARY = re.compile(
    rf"/(lib(?:{'|'.join(LIBRARIES)}|cuda|cudart|fabric|ibverbs|mpi))\.so\.?([\d.]*)$"
)
_TOOLKIT = re.compile(r"/(?:ascend-toolkit/|cann-)(\d[^/]*)/")


def describe_process(pid: int, environment: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Leaves out what cannot be read. /proc has only the environment that a process began with."""
    facts: dict[str, Any] = {
        "command": command_of(pid),
        "environment": relevant_environment(environment or initial_environment(pid)),
        "versions": _versions(mapped_files(pid)),
    }
    with contextlib.suppress(OSError, IndexError, ValueError):
        facts["parent"] = int(_read(pid, "stat").rpartition(")")[2].split()[1])
        facts["affinity"] = fold(sorted(os.sched_getaffinity(pid)))
    return facts


def command_of(pid: int) -> list[str]:
    return redact_command(_words(pid, "cmdline"))


def initial_environment(pid: int) -> dict[str, str]:
    return dict(word.split("=", 1) for word in _words(pid, "environ") if "=" in word)


def mapped_files(pid: int) -> list[str]:
    lines = _read(pid, "maps").splitlines()
    return list(dict.fromkeys(line[line.index("/") :] for line in lines if "/" in line))


def _versions(files: list[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for path in reversed(files):
        # pytracer may be installed in another environment than the job, beside another torch.
        if "/pytracer/_native/" not in path and (found := _PACKAGE_DIRECTORY.match(path)):
            versions.update(_installed_in(found[0]))
        if found := _PYTHON.search(path):
            versions["python"] = found[1]
        if found := _LIBRARY.search(path):
            toolkit = _TOOLKIT.search(path)
            versions[found[1]] = found[2] or (toolkit[1] if toolkit else "loaded")
    return dict(sorted(versions.items()))


@cache
def _installed_in(directory: str) -> dict[str, str]:
    try:
        found = map(_PACKAGES.fullmatch, os.listdir(directory))
    except OSError:
        return {}
    return {match[1].lower(): match[2] for match in found if match}


def _words(pid: int, name: str) -> list[str]:
    text = _read(pid, name).rstrip("\0")
    return text.split("\0") if text else []


def _read(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
