"""Records where torchrun's agent meets the other nodes, and whether it ever does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pytracer.capture import native
from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.import_watch import when_imported
from pytracer.capture.introduction import introduce
from pytracer.common.redaction import redact_text

_assembled = False


def install(torch: Any) -> None:
    when_imported("torch.distributed.launcher.api", _attach)


def _attach(launcher: Any) -> None:
    wrap(launcher, "launch_agent", _launch)
    wrap(launcher.LocalElasticAgent, "_rendezvous", _rendezvous)


def _launch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _begin(*args, **kwargs)
    try:
        return original(*args, **kwargs)
    except Exception as error:
        if not _assembled:
            _note("failed", error)
        raise


def _rendezvous(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _assembled:  # the workers are being restarted
        _note("began")
    result = original(*args, **kwargs)
    _note("ended")
    return result


@harmless
def _begin(config: Any, *_: Any, **__: Any) -> None:
    introduce()
    _note(
        "began",
        backend=config.rdzv_backend,
        endpoint=redact_text(config.rdzv_endpoint),
        id=config.run_id,
        nodes=config.min_nodes,
        per_node=config.nproc_per_node,
        node_rank=config.rdzv_configs.get("rank") if config.rdzv_backend == "static" else None,
    )


@harmless
def _note(state: str, error: Exception | None = None, **details: object) -> None:
    global _assembled
    _assembled = state == "ended"
    if error is not None:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        details["text"] = redact_text(f"{type(error).__name__}: {error}{cause}")[:1000]
    native.event("launch", state=state, **details)
