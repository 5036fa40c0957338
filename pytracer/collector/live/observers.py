"""What runs beside the saving of traces."""

from __future__ import annotations

from pytracer.collector.collector import Observer
from pytracer.collector.hook.builder import HookBuilder
from pytracer.collector.live.abort import Abort
from pytracer.collector.live.family import Family
from pytracer.collector.live.follow import Live
from pytracer.collector.live.limits import Limits
from pytracer.collector.source import SourceSaver
from pytracer.common.errors import PytracerError


def detached_observers() -> list[Observer]:
    try:
        limits = Limits.given()
    except PytracerError:
        limits = Limits()  # there is nobody to tell, and a misspelt limit must not end a job
    live = Live(Family(), limits)
    return [SourceSaver(), HookBuilder(), *live.observers(), Abort(live, None)]
