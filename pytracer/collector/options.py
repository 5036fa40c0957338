"""What `run` does beside tracing: its flags, and their twins in the environment."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytracer.collector.live.limits import Limits
from pytracer.common.store import checked_url


@dataclass(frozen=True, slots=True)
class Options:
    limits: Limits
    on_verdict: str = ""
    metrics_file: Path | None = None
    upload: str = ""

    @classmethod
    def given(
        cls,
        limits: Limits,
        on_verdict: str | None = None,
        metrics_file: str | None = None,
        upload: str | None = None,
    ) -> Options:
        metrics_file, upload = _twin(metrics_file, "METRICS_FILE"), _twin(upload, "UPLOAD")
        return cls(
            limits,
            _twin(on_verdict, "ON_VERDICT"),
            Path(metrics_file) if metrics_file else None,
            upload and checked_url(upload),
        )

    def as_environment(self) -> dict[str, str]:
        """Collectors that the job starts on other nodes upload too. Only `run` acts."""
        kept_back = [f"PYTRACER_{name}" for name in ("ON_VERDICT", "METRICS_FILE", "ABORT_ON")]
        return {
            **self.limits.as_environment(),
            **{name: "" for name in kept_back if name in os.environ},
            **({"PYTRACER_UPLOAD": self.upload} if self.upload else {}),
        }


def _twin(flag: str | None, name: str) -> str:
    return os.environ.get(f"PYTRACER_{name}", "") if flag is None else flag
