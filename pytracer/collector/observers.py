"""What runs beside the saving of traces."""

from __future__ import annotations

from pytracer.collector.abort import Abort
from pytracer.collector.collector import Observer
from pytracer.collector.family import Family
from pytracer.collector.hook_builder import HookBuilder
from pytracer.collector.limits import Limits
from pytracer.collector.live import Live
from pytracer.errors import PytracerError


def detached_observers() -> list[Observer]:
    try:
        limits = Limits.given()
    except PytracerError:
        limits = Limits()  # there is nobody to tell, and a misspelt limit must not end a job
    live = Live(Family(), limits)
    return [HookBuilder(), *live.observers(), Abort(live, None)]
