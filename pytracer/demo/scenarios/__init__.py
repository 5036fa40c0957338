"""One module for each scenario of `pytracer demo`, found by being here.

Its docstring tells the story, and the first line is the summary. It has `KIND`, the verdict that
was planted; `NEEDS`, the packages that its job imports; and `play(stage)`.
"""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType


def scenarios() -> dict[str, ModuleType]:
    return {
        found.name.replace("_", "-"): importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
    }
