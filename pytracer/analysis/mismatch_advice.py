"""What to try after a mismatch."""

from __future__ import annotations

from collections.abc import Sequence

from pytracer.analysis.describe import package_of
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
_ZERO_3 = (
    "Under ZeRO-3 every rank must run the same modules in the same order, which routing to "
    "different experts breaks. Make the MoE block a ZeRO-3 leaf module "
    "(deepspeed.utils.set_z3_leaf_modules), or run every expert on every rank."
)


def advise(
    fields: Sequence[str], op: Op, stacks: Sequence[Sequence[Frame]], step: int | None
) -> tuple[str, ...]:
    frames = [frame for stack in stacks for frame in stack]
    under_zero = any(package_of(f) == "deepspeed" and "/zero/" in f.file for f in frames)
    steps = [_ZERO_3] if under_zero else [_BY_FIELD[field] for field in fields[:2]]
    if not frames and op == Op.ALL_GATHER and "size" in fields:
        steps.append(f"If this is DeepSpeed: {_ZERO_3}")
    if step:
        steps.append(f"Treat results from step {step} on as suspect.")
    return tuple(steps)
