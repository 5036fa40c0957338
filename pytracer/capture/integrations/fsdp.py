"""Names the parameters that each collective of FSDP gathers or reduces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from pytracer.capture.harmless import harmless, wrap
from pytracer.capture.import_watch import when_imported
from pytracer.capture.labels import Names, label_collectives

_names_by_handle: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()


def install(torch: Any) -> None:
    when_imported("torch.distributed.fsdp._fully_shard._fsdp_param_group", _label_fully_shard)
    # Its home up to torch 2.5.
    when_imported("torch.distributed._composable.fsdp._fsdp_param_group", _label_fully_shard)
    when_imported("torch.distributed.fsdp._runtime_utils", _label_flat_parameters)


def _label_fully_shard(module: Any) -> None:
    def served(fsdp_params: Any, *_: Any, **__: Any) -> Names:
        return [param._param_fqn for param in fsdp_params]

    for function in ("foreach_all_gather", "foreach_reduce", "foreach_reduce_scatter"):
        label_collectives(module, function, served)


def _label_flat_parameters(module: Any) -> None:
    def gathered(handle: Any, *_: Any, **__: Any) -> Names:
        return _names_by_handle.get(handle, ())

    def reduced(state: Any, handle: Any, *_: Any, **__: Any) -> Names:
        return gathered(handle)

    def initialize(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        _read_names(*args, **kwargs)
        return original(*args, **kwargs)

    wrap(module, "_share_state_and_init_handle_attrs", initialize)
    label_collectives(module.FlatParamHandle, "_all_gather_flat_param", gathered)
    label_collectives(module, "_reduce_grad", reduced)
    label_collectives(module, "_reduce_grad_no_shard", reduced)


@harmless
def _read_names(root_state: Any, root_module: Any) -> None:
    """A flat parameter knows its names only from the module that it wraps downwards."""
    paths = {id(module): path for path, module in root_module.named_modules()}
    for handle in (state._handle for state in root_state._all_fsdp_states if state._handle):
        if (path := paths.get(id(handle._fully_sharded_module))) is not None:
            names = handle.flat_param._fqns
            _names_by_handle[handle] = [f"{path}.{name}".lstrip(".") for name in names]
