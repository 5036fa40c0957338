"""Launch commands, batch scripts and `npu-smi` tables in a text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from pytracer.common.redaction import redact_command, relevant_environment
from pytracer.probe.npu_smi import parse_npu_smi

Found = Iterator[tuple[dict[str, Any], int, int]]  # an event's data, and where it is in the text

_VALUE = re.compile(r"""(?<=[A-Z])=(?:"([^"\n]{0,200})"|'([^'\n]{0,200})'|([\w,.:/{}$-]{1,200}))""")
_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,60}\Z")
_NOT_IN_FORCE = re.compile(r"(?:#\s{0,4}(?:export\s+)?|Setting\s+|Detected\s+)\Z")
_COMMAND = re.compile(
    r"(?:torchrun|deepspeed|accelerate\s+launch|llamafactory-cli|swift|python3?(?=\s)|mpirun)"
    r"(?=\s+(?:\\\s+)?(?:--?[a-z]|(?:train|sft|pt|rlhf)\b|\$|[\w./-]{1,200}\.py))(?:\\\n|\n(?=\s*--)|[^\n]){0,1500}"
)
_ROW = re.compile(r"\|\s*\d[^|]{0,60}\|[^|]{1,40}\|[^|]{0,100}\|")
_TABLE_CHARS = 40_000
_MOST_SETTINGS = 2000
_LIKELY_CAUSES = re.compile("OMP_P|VISIBLE")


def find_launch(text: str) -> Found:
    environment: dict[str, str] = {}
    places: list[tuple[bool, int]] = []
    for _, value in zip(range(_MOST_SETTINGS), _VALUE.finditer(text), strict=False):
        name = _NAME.search(text, max(0, value.start() - 64), value.start())
        if name and not _NOT_IN_FORCE.search(text, max(0, name.start() - 20), name.start()):
            kept = relevant_environment({name[0]: value[value.lastindex or 0]})
            environment |= kept
            places += [(not _LIKELY_CAUSES.search(name[0]), name.start())] if kept else []
    commands = [m for _, m in zip(range(16), _COMMAND.finditer(text), strict=False)]
    command = min(commands, key=lambda match: match[0].startswith("python"), default=None)
    if command or environment:
        words = [word for word in command[0].split() if word != "\\"] if command else []
        start = min(places)[1] if places else command.start() if command else 0
        start = max(text.rfind("\n", 0, start) + 1, start - 80)
        yield {"environment": environment, "command": redact_command(words)}, start, start


def find_device_table(text: str) -> Found:
    header = max(text.rfind("Hugepages-Usage"), text.rfind("npu-smi"))
    if header < 0:
        return
    found = list(_ROW.finditer(text, header, header + _TABLE_CHARS))
    devices = parse_npu_smi(" ".join(row[0].split()) for row in found)
    sick = (row for row in found if re.search(r"\|\s*(Warning|Alarm|Critical|UNKNOWN)", row[0]))
    if devices:
        shown = next(sick, found[0])
        yield {"tool": "npu-smi", "devices": devices}, shown.start(), shown.end()
