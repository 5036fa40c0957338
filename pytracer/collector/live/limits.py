"""When a job is diagnosed, and when ended: flags of `run`, and their twins in the environment."""

from __future__ import annotations

import contextlib
import math
import os
import re
from dataclasses import dataclass

from pytracer.common.errors import PytracerError

STALL_AFTER = 30.0
FAULTS = (
    *("mismatch", "missing_rank", "host_stall", "rank_died", "deadlock", "stuck_collective"),
    *("comm_init", "rendezvous", "device_fault", "never_launched"),
)


@dataclass(frozen=True, slots=True)
class Limits:
    stall_after: float = STALL_AFTER
    abort_after: float | None = None
    abort_on: tuple[str, ...] = ()

    @classmethod
    def given(
        cls,
        stall_after: str | None = None,
        abort_after: str | None = None,
        abort_on: str | None = None,
    ) -> Limits:
        stall = _seconds(stall_after, "--stall-after", "PYTRACER_STALL_AFTER") or STALL_AFTER
        abort = _seconds(abort_after, "--abort-after", "PYTRACER_ABORT_AFTER")
        return cls(min(stall, abort or stall), abort, _kinds(abort_on))

    def as_environment(self) -> dict[str, str]:
        """Collectors that the job starts on other nodes take snapshots, but only `run` ends it."""
        return {"PYTRACER_STALL_AFTER": f"{self.stall_after:g}", "PYTRACER_ABORT_AFTER": ""}


def _kinds(text: str | None) -> tuple[str, ...]:
    given = os.environ.get("PYTRACER_ABORT_ON", "") if text is None else text
    kinds = tuple(re.findall(r"[^\s,]+", given.lower().replace("-", "_")))
    if unknown := [kind for kind in kinds if kind not in FAULTS]:
        source = "PYTRACER_ABORT_ON" if text is None else "--abort-on"
        raise PytracerError(f"{source} takes {', '.join(FAULTS)}; not {unknown[0]!r}")
    return kinds


def _seconds(text: str | None, flag: str, variable: str) -> float | None:
    source = variable if text is None else flag
    if text is None and not (text := os.environ.get(variable)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise PytracerError(f"{source} must be a number of seconds above 0, not {text!r}")
