"""What a framework's frames mean in the user's terms, and the framework's own cure."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from pytracer.common.frames import package_of
from pytracer.common.message import N_
from pytracer.trace.events import Frame


class Feature(NamedTuple):
    frames: str  # a pattern for `file:function`
    term: str  # what the call is for
    cure: str  # if only some ranks make it


_ON_EVERY_RANK = N_("Call it on every rank, and keep only the printing or writing on the main one.")
_SAVE_EVERYWHERE = N_(
    "Every rank must take part in saving a sharded model. Call it on all of them; the framework "
    "writes from the right ones."
)
# The first that fits is the most specific.
_FEATURES = (
    Feature(
        r"lightning.*/logger_connector/result\.py",
        N_("Lightning's reduction of a metric logged with sync_dist=True"),
        N_(
            "Log the same metrics with sync_dist=True on every rank. For one that only rank 0 "
            "has, drop sync_dist and pass rank_zero_only=True."
        ),
    ),
    Feature(
        r"lightning.*:(save_checkpoint|_save_checkpoint)",
        N_("Lightning's saving of a checkpoint"),
        N_("Call trainer.save_checkpoint on every rank. Lightning writes from rank 0 only."),
    ),
    Feature(r"lightning.*:all_gather", N_("Lightning's all_gather"), _ON_EVERY_RANK),
    Feature(
        r"/torchmetrics/.*:(sync|compute|wrapped_func)",
        N_("torchmetrics' sync in compute()"),
        N_("Call compute() on every rank, or make the metric with sync_on_compute=False."),
    ),
    Feature(
        r"/transformers/trainer\.py:(evaluate|predict|evaluation_loop)$",
        N_("the Trainer's evaluation"),
        N_("Call trainer.evaluate() or predict() on every rank: it gathers the results."),
    ),
    Feature(
        r"/transformers/trainer\.py:(save_model|_save_checkpoint)$",
        N_("the Trainer's saving"),
        _SAVE_EVERYWHERE,
    ),
    Feature(
        r"/transformers/generation/",
        N_("generation with a sharded model"),
        N_("Pass synced_gpus=True to generate(), and call it equally often on every rank."),
    ),
    Feature(
        r"/accelerate/.*:(gather\w*|reduce|pad_across_processes)$",
        N_("Accelerate's gather"),
        _ON_EVERY_RANK,
    ),
    Feature(
        r"/accelerate/.*:(save_state|get_state_dict|save_model)$",
        N_("Accelerate's saving"),
        _SAVE_EVERYWHERE,
    ),
    Feature(
        r"/accelerate/.*:synchronize_rng_states?$",
        N_("the start of a loop over a prepared DataLoader"),
        N_("Loop over a prepared DataLoader on every rank, or do not prepare that one."),
    ),
    Feature(
        r"/accelerate/.*:wait_for_everyone$",
        N_("Accelerate's wait_for_everyone"),
        N_("Call wait_for_everyone on every process, outside `if is_main_process`."),
    ),
    Feature(
        r"/deepspeed/.*:(save_checkpoint|save_16bit_model|_zero3_consolidated\w+)$",
        N_("DeepSpeed's saving"),
        _SAVE_EVERYWHERE,
    ),
    Feature(
        r"/deepspeed/runtime/zero/partition_parameters\.py:__enter__$",
        N_("DeepSpeed's GatheredParameters"),
        N_("Enter GatheredParameters on every rank, and test the rank inside it."),
    ),
    Feature(r"/megatron/.*:(save_checkpoint|save)$", N_("Megatron's saving"), _SAVE_EVERYWHERE),
    Feature(
        r"/megatron/.*timers\.py",
        N_("Megatron's timers"),
        N_("Log timers, and start those with barrier=True, on every rank."),
    ),
    Feature(
        r"/torch/distributed/(checkpoint/state_dict|fsdp/_state_dict_utils|_state_dict_utils)\.py",
        N_("the gathering of a sharded state dict"),
        N_(
            "Ask for the state dict on every rank, and save it on rank 0 only. With "
            "cpu_offload=True only rank 0 keeps it."
        ),
    ),
    Feature(
        r"/torch/distributed/checkpoint/",
        N_("torch.distributed.checkpoint"),
        N_("Call dcp.save and dcp.load on every rank: each writes or reads its own shards."),
    ),
    Feature(
        r"/torch/nn/parallel/distributed\.py:_sync_(module_)?buffers$",
        N_("DDP's broadcast of buffers, such as BatchNorm's"),
        N_("On one rank alone, run model.module, not the DDP wrapper. Or run it on every rank."),
    ),
    Feature(
        r"/torch/nn/parallel/distributed\.py:__init__$",
        N_("DDP's comparison of the models"),
        N_("Wrap the same models in DDP on every rank, in the same order."),
    ),
    Feature(
        r"/fsdp/.*:(_pre_forward|pre_forward|unshard|_unshard)$",
        N_("FSDP's gathering of a module's parameters"),
        N_(
            "Under FSDP every rank must run the same sharded modules. Run this one on every rank, "
            "on a dummy input if need be, or shard it only as part of its parent."
        ),
    ),
    Feature(
        r"/deepspeed/runtime/zero/.*:(fetch_sub_module|pre_sub_module_forward_function)$",
        N_("ZeRO-3's gathering of a module's parameters"),
        N_(
            "Under ZeRO-3 every rank must run the same modules. Run this one on every rank, on a "
            "dummy input if need be, or make its parent a leaf module (set_z3_leaf_modules)."
        ),
    ),
)
# By the text of the exception that a rank died of.


def feature_of(stack: Sequence[Frame]) -> Feature | None:
    """Of the frames below the user's last."""
    below = list(takewhile(package_of, reversed(stack)))
    places = [f"{frame.file}:{frame.function}" for frame in below]
    return next((own for own in _FEATURES if any(re.search(own.frames, p) for p in places)), None)


SYNCED_METRIC = _FEATURES[0]
