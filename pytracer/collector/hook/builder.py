"""Builds the native hook in the background when a rank had to do without it."""

from __future__ import annotations

import contextlib

from pytracer.capture.hook_cache import NOT_BUILT
from pytracer.collector.collector import Collector, Recording
from pytracer.collector.hook.build import HookBuild, HookBuildError, needs_build
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event


class HookBuilder:
    def __init__(self) -> None:
        self._wanted = ""
        self._tried = False
        self._build: HookBuild | None = None

    def saved(self, recording: Recording, calls: Calls, events: list[Event]) -> None:
        for event in events:
            if event.name == "hook" and event.data.get("reason") == NOT_BUILT:
                self._wanted = event.data["torch_dir"]

    def tick(self, collector: Collector) -> None:
        try:
            if self._wanted and not self._tried:
                self._tried = True
                if needs_build(self._wanted):
                    self._build = HookBuild(self._wanted, background=True)
            if self._build and not self._build.running:
                build, self._build = self._build, None
                build.finish()
        except HookBuildError as error:
            collector.warn(f"using the slower Python hook, since the native one failed: {error}")

    def close(self, collector: Collector, hurry: bool) -> None:
        # A job that is over before the build leaves nothing running; `doctor` builds it too.
        if self._build and self._build.running:
            self._build.cancel()
        elif self._build:
            with contextlib.suppress(HookBuildError):
                self._build.finish()
