"""Finds training steps without code changes: a step ends when its last optimizer has stepped."""

from __future__ import annotations

import importlib
import weakref
from typing import Any

from pytracer.capture import timeline
from pytracer.capture.harmless import harmless

Key = tuple[int, int]


class Rounds:
    """One training step can hold many optimizer steps: several optimizers, one that wraps
    another, or one that ZeRO steps once per shard. A round is over when any of them comes again.
    """

    def __init__(self) -> None:
        # Weak, so that an optimizer that the job has dropped is freed, and no longer awaited.
        self._stepped: weakref.WeakValueDictionary[Key, Any] = weakref.WeakValueDictionary()
        self._latest: Key | None = None
        self._closer: Key | None = None  # what came last in the previous round
        self._counted = True
        self._alone: weakref.ref[Any] | None = None  # it was all of the latest round

    def steps_ended_by(self, optimizer: Any) -> int:
        key, ended = _key_of(optimizer), 0
        # The usual case. This runs with cold caches, where the rest would take 30 microseconds.
        if key == self._latest and self._alone is not None and self._alone() is optimizer:
            return 1
        if key in self._stepped or not self._stepped:
            ended += not self._counted  # that round's closer never came
            self._closer = self._latest if self._latest in self._stepped else key
            self._counted = False
            self._stepped.clear()
        self._stepped[key], self._latest = optimizer, key
        if key == self._closer and not self._counted:
            self._counted = True
            ended += 1
        self._alone = weakref.ref(optimizer) if self._counted and len(self._stepped) == 1 else None
        return ended


_rounds = Rounds()


def install(torch: Any) -> None:
    # torch.optim deletes this submodule from its namespace.
    optimizers = importlib.import_module(f"{torch.__name__}.optim.optimizer")
    optimizers.register_optimizer_step_post_hook(_after_step)


def _after_step(optimizer: Any, *_: Any) -> None:
    if not timeline.is_compiling():
        _count_step(optimizer)


@harmless
def _count_step(optimizer: Any) -> None:
    for _ in range(_rounds.steps_ended_by(optimizer)):
        timeline.inferred_step()


def _key_of(optimizer: Any) -> Key:
    for group in getattr(optimizer, "param_groups", ()):
        if len(group["params"]):
            return id(optimizer), id(group["params"][0])
    return id(optimizer), 0
