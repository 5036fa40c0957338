"""What runs beside the saving of traces."""

from __future__ import annotations

from pytracer.collector.collector import Observer
from pytracer.collector.hook_builder import HookBuilder


def detached_observers() -> list[Observer]:
    return [HookBuilder()]
