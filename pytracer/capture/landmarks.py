"""Notes where a rank draws batches and takes training steps, so that a slip shows in its step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pytracer.capture import native
from pytracer.capture.import_watch import when_imported
from pytracer.capture.timeline import is_compiling
from pytracer.trace.vocabulary import Landmark

_LIGHTNING_RESULTS = "{}.trainer.connectors.logger_connector.result"


def install(torch: Any) -> None:
    _note_batches(torch.utils.data.dataloader._BaseDataLoaderIter)
    _note_calls(torch.optim.Optimizer, "zero_grad", Landmark.ZERO_GRAD)
    # Not DDP's forward: torch.compile traces that, and this is skipped under no_sync and no_grad.
    _note_calls(torch.distributed.Reducer, "prepare_for_forward", Landmark.FORWARD)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(_LIGHTNING_RESULTS.format(package), _note_synced_metrics)


def _note_batches(iterator: Any) -> None:
    original, note = iterator.__next__, native.library().pytracer_landmark
    batch, data_end = Landmark.BATCH.value, Landmark.DATA_END.value

    @functools.wraps(original)
    def draw(self: Any) -> Any:
        if is_compiling():
            return original(self)
        try:
            drawn = original(self)
        except StopIteration:
            note(data_end)
            raise
        note(batch)
        return drawn

    iterator.__next__ = draw


def _note_calls(owner: Any, name: str, landmark: Landmark, keyword: str = "") -> None:
    """With a `keyword`, only the calls that give it as true."""
    original: Callable[..., Any] | None = getattr(owner, name, None)
    note, code = native.library().pytracer_landmark, landmark.value
    if original is None:
        return

    @functools.wraps(original)
    def noted(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and (not keyword or kwargs.get(keyword)):
            note(code)
        return original(*args, **kwargs)

    setattr(owner, name, noted)


def _note_synced_metrics(module: Any) -> None:
    """Lightning reduces them when the epoch ends, far from the line that logged them."""
    _note_calls(module._ResultCollection, "log", Landmark.SYNCED_METRIC, "sync_dist")
