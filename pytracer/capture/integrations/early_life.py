"""A process that has a rank in its environment and imports torch is a rank from then on."""

from __future__ import annotations

from typing import Any

from pytracer.capture.introduction import introduce_if_launched


def install(torch: Any) -> None:
    introduce_if_launched()
