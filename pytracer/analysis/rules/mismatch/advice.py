"""What to try after a mismatch."""

import os
from collections.abc import Iterator, Sequence

from pytracer.analysis.wording.frameworks import feature_of
from pytracer.common.message import N_, _
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.calls import Call
from pytracer.trace.events import Frame
from pytracer.trace.signatures import Field
from pytracer.trace.vocabulary import Op

_BY_FIELD = {
    Field.OP: N_(
        "Every rank of a group must issue the same collectives in the same order. Look for a "
        "condition that differs between ranks: the rank itself, the data, an exception, a time "
        "limit."
    ),
    Field.PARAMETER: N_(
        "Every rank must run the same modules in the same order. Look for control flow "
        "that depends on the data or on the rank."
    ),
    Field.SIZE: N_(
        "Give this call the same number of elements on every rank: pad the tensor, or "
        "exchange the sizes first. A short last batch is a common cause."
    ),
    Field.DTYPE: N_("Cast the tensor to one dtype on every rank before this call."),
    Field.REDUCE_OP: N_("Pass the same op= on every rank."),
    Field.ROOT: N_(
        "Pass the same src= or dst= on every rank. It is a global rank, even in a subgroup."
    ),
    Field.SPLIT: N_("Every rank must list the same size for each member."),
}
_ZERO_3_FILE = lazy_pattern(r"/deepspeed/runtime/zero/(stage3|partition\w*|parameter_offload)\.py$")
_FSDP_FILE = lazy_pattern(r"/torch/distributed/(_composable/)?fsdp/")
_SMALLEST_SHARDED = 100_000  # elements; ZeRO-3 keeps smaller parameters whole
_EXPERTS = lazy_pattern(r"([\w.]*?)\.?\w*experts?\b")
_MAKE_LEAF = N_(
    "Under ZeRO-3 every rank must run the same modules in the same order, which routing to "
    "different experts breaks. Make the MoE block{name} a ZeRO-3 leaf module "
    "(deepspeed.utils.set_z3_leaf_modules), or run every expert on every rank."
)
_SHARD_AS_ONE = N_(
    "Under FSDP every rank must run the same modules in the same order, which routing to "
    "different experts breaks. Run every expert on every rank, with an empty batch if need be; "
    "or shard the MoE block{name} as one unit, and give unused experts a zero gradient."
)
_ROUTED = lazy_pattern(r"(?i)expert|(?<![a-z])moe|mixtral")


def advise(fields: Sequence[Field], call: Call, stacks: Sequence[Sequence[Frame]]) -> Iterator[str]:
    """`stacks` are those of the calls that differ."""
    features = [feature for stack in stacks if (feature := feature_of(stack))]
    if features and (Field.OP in fields or Field.PARAMETER in fields):
        yield _(features[0].cure)
    elif (
        not any(stacks)
        and call.op == Op.ALL_GATHER
        and Field.SIZE in fields
        and call.count_out >= _SMALLEST_SHARDED
    ):
        yield _("If this is DeepSpeed: {advice}", advice=_(_MAKE_LEAF, name=""))
        yield _(_BY_FIELD[Field.SIZE])
    else:
        yield from (_(_BY_FIELD[field]) for field in fields[:2])


def cure_for_experts(stacks: Sequence[Sequence[Frame]], labels: Sequence[str]) -> str:
    """Empty unless the calls gather a sharded model's parameters, and some belong to experts."""
    frames = [frame for stack in stacks for frame in stack]
    names = [*labels, *(os.path.basename(frame.file) for frame in frames)]
    owners = {found[1] for label in labels if (found := _EXPERTS.match(label))}
    name = f" ({min(owners)})" if len(owners) == 1 and all(owners) else ""
    for files, cure in ((_ZERO_3_FILE, _MAKE_LEAF), (_FSDP_FILE, _SHARD_AS_ONE)):
        if any(map(_ROUTED.search, names)) and any(files.search(frame.file) for frame in frames):
            return _(cure, name=name)
    return ""
