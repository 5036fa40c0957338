"""A user's paths, sorted by kind. It loads no numpy, so the traces can be read while that loads."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytracer.common.errors import PytracerError
from pytracer.common.store import checked_url, is_url
from pytracer.ingest.paths import PathLike, files_in, is_trace
from pytracer.trace.files import VOLUME, File, Reading

if TYPE_CHECKING:
    from pytracer.trace.read import Outline


class Inputs:
    """They can be loaded once."""

    def __init__(
        self,
        paths: Sequence[PathLike],
        kept: dict[str, Outline] | None = None,
        surveys: bool = False,
    ):
        if not paths:
            raise PytracerError("no path given")
        self.paths = paths
        self.urls = [checked_url(str(path)) for path in paths if is_url(path)]
        self.others: list[Path] = []  # logs, dumps and archives
        traces = []
        for path in files_in([path for path in paths if not is_url(path)]):
            if VOLUME.fullmatch(os.path.basename(path)):
                continue
            if is_trace(path):
                traces.append(File(path))
            else:
                self.others.append(Path(path))
        self.traces = Reading(traces, kept=kept, surveys=surveys)
