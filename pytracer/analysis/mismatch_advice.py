"""What to try after a mismatch."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from pytracer.trace.process import Frame
from pytracer.trace.vocabulary import Op

_BY_FIELD = {
    "op": "Every rank of a group must issue the same collectives in the same order. Look for a "
    "condition that differs between ranks: the rank itself, the data, an exception, a time limit.",
    "parameter": "Every rank must run the same modules in the same order. Look for control flow "
    "that depends on the data or on the rank.",
    "size": "Give this call the same number of elements on every rank: pad the tensor, or "
    "exchange the sizes first. A short last batch is a common cause.",
    "dtype": "Cast the tensor to one dtype on every rank before this call.",
    "reduce op": "Pass the same op= on every rank.",
    "root": "Pass the same src= or dst= on every rank. It is a global rank, even in a subgroup.",
    "split": "Every rank must list the same size for each member.",
}
_ZERO_3_FILE = re.compile(r"/deepspeed/runtime/zero/(stage3|partition\w*|parameter_offload)\.py$")
_FSDP_FILE = re.compile(r"/torch/distributed/(_composable/)?fsdp/")
_EXPERTS = re.compile(r"([\w.]*?)\.?\w*experts?\b")
_SAME_MODULES = "every rank must run the same modules in the same order"
_OTHER_CAUSES = (
    "Without experts, look for a branch that depends on the data (a batch with no image, say), "
    "for generation that ends sooner on some ranks, and for an evaluation or a checkpoint that "
    "only some ranks run."
)


def advise(
    fields: Sequence[str],
    op: Op,
    stacks: Sequence[Sequence[Frame]],
    step: int | None,
    labels: Sequence[str] = (),
) -> tuple[str, ...]:
    """`stacks` and `labels` are those of the calls that differ."""
    files = [frame.file for stack in stacks for frame in stack]
    different_modules = bool({"op", "parameter", "size"} & set(fields))
    if different_modules and any(map(_ZERO_3_FILE.search, files)):
        steps = _for_sharding(_make_leaf, labels)
    elif different_modules and any(map(_FSDP_FILE.search, files)):
        steps = _for_sharding(_shard_as_one, labels)
    else:
        steps = [_BY_FIELD[field] for field in fields[:2]]
    if not files and op == Op.ALL_GATHER and "size" in fields:
        steps.append(f"If this is DeepSpeed: {_make_leaf('the MoE block')}")
    if step:
        steps.append(f"Treat results from step {step} on as suspect (the first step is 1).")
    return tuple(steps)


def _for_sharding(fix: Callable[[str], str], labels: Sequence[str]) -> list[str]:
    owners = [found[1] for label in labels if (found := _EXPERTS.match(label))]
    if not owners:
        return [fix("the MoE block"), _OTHER_CAUSES]
    named = owners[0] and len(set(owners)) == 1
    return [fix(f"the MoE block ({owners[0]})" if named else "the MoE block")]


def _make_leaf(block: str) -> str:
    return (
        f"Under ZeRO-3 {_SAME_MODULES}, which routing to different experts breaks. Make {block} a "
        "ZeRO-3 leaf module (deepspeed.utils.set_z3_leaf_modules), or run every expert on every "
        "rank."
    )


def _shard_as_one(block: str) -> str:
    return (
        f"Under FSDP {_SAME_MODULES}, which routing to different experts breaks. Run every expert "
        f"on every rank, with an empty batch if need be; or shard {block} as one unit, and give "
        "unused experts a zero gradient."
    )
