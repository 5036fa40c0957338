"""How long a job may make no progress: the flags of `run`, and their twins in the environment."""

from __future__ import annotations

import contextlib
import math
import os
from dataclasses import dataclass

from pytracer.common.errors import PytracerError

STALL_AFTER = 30.0


@dataclass(frozen=True, slots=True)
class Limits:
    stall_after: float = STALL_AFTER
    abort_after: float | None = None

    @classmethod
    def given(cls, stall_after: str | None = None, abort_after: str | None = None) -> Limits:
        stall = _seconds(stall_after, "--stall-after", "PYTRACER_STALL_AFTER") or STALL_AFTER
        abort = _seconds(abort_after, "--abort-after", "PYTRACER_ABORT_AFTER")
        return cls(min(stall, abort or stall), abort)

    def as_environment(self) -> dict[str, str]:
        """Collectors that the job starts on other nodes take snapshots, but only `run` ends it."""
        return {"PYTRACER_STALL_AFTER": f"{self.stall_after:g}", "PYTRACER_ABORT_AFTER": ""}


def _seconds(text: str | None, flag: str, variable: str) -> float | None:
    source = variable if text is None else flag
    if text is None and not (text := os.environ.get(variable)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise PytracerError(f"{source} must be a number of seconds above 0, not {text!r}")
