"""Names the parameters that each collective of DeepSpeed ZeRO-3 gathers or reduces."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.import_watch import when_imported
from pytracer.capture.labels import Names, label_collectives

# By ds_id. That id is a counter of the process, so it is no name that ranks must agree on.
_names: dict[int, str] = {}


def install(torch: Any) -> None:
    when_imported("deepspeed.runtime.zero.parameter_offload", _learn_names)
    when_imported("deepspeed.runtime.zero.partitioned_param_coordinator", _label_fetches)
    when_imported("deepspeed.runtime.zero.partition_parameters", _label_explicit_gathers)
    when_imported("deepspeed.runtime.zero.stage3", _label_reductions)


def _learn_names(module: Any) -> None:
    def initialize(original: Callable[..., None], offload: Any, /, *args: Any, **kw: Any) -> None:
        original(offload, *args, **kw)
        _read_names(offload)

    wrap(module.DeepSpeedZeRoOffload, "__init__", initialize)


@harmless
def _read_names(offload: Any) -> None:
    parameters = offload.module.named_parameters()
    _names.update({param.ds_id: name for name, param in parameters if hasattr(param, "ds_id")})


def _label_fetches(module: Any) -> None:
    def fetched(coordinator: Any, params: Any, *_: Any, **__: Any) -> Names:
        return _not_yet_gathered(params)

    function = "_PartitionedParameterCoordinator__all_gather_params"
    label_collectives(module.PartitionedParameterCoordinator, function, fetched)


def _label_explicit_gathers(module: Any) -> None:
    def gathered(init: Any, param_list: Any, *_: Any, **__: Any) -> Names:
        return _not_yet_gathered(param_list)

    label_collectives(module.Init, "_all_gather", gathered)


def _label_reductions(module: Any) -> None:
    def listed(optimizer: Any, params_to_reduce: Any, *_: Any, **__: Any) -> Names:
        return [_names.get(param.ds_id) for param in params_to_reduce]

    def in_bucket(optimizer: Any, buffer: Any, dtype: Any = None, *_: Any, **__: Any) -> Names:
        if dtype is None:  # older releases have one bucket for all dtypes
            return listed(optimizer, getattr(optimizer, "params_in_ipg_bucket", ()))
        return listed(optimizer, optimizer.ipg_buckets[dtype].params)

    owner, private = module.DeepSpeedZeroOptimizer_Stage3, "_DeepSpeedZeroOptimizer_Stage3__"
    label_collectives(owner, f"{private}avg_scatter_grads", listed)
    label_collectives(owner, f"{private}avg_scatter_contiguous_grads", in_bucket)


def _not_yet_gathered(params: Any) -> Names:
    if not isinstance(params, Collection):  # reading an iterator would take it from DeepSpeed
        return ()
    return [_names.get(param.ds_id) for param in params if param.ds_status.name == "NOT_AVAILABLE"]
