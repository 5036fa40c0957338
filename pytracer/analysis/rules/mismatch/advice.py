"""What to try after a mismatch."""

import re
from collections.abc import Iterator, Sequence

from pytracer.common.message import N_, _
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
_ZERO_3_FILE = re.compile(r"/deepspeed/runtime/zero/(stage3|partition\w*|parameter_offload)\.py$")
_FSDP_FILE = re.compile(r"/torch/distributed/(_composable/)?fsdp/")
_EXPERTS = re.compile(r"([\w.]*?)\.?\w*experts?\b")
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
_OTHER_CAUSES = N_(
    "Without experts, look for a branch that depends on the data (a batch with no image, say), "
    "for generation that ends sooner on some ranks, and for an evaluation or a checkpoint that "
    "only some ranks run."
)


def advise(
    fields: Sequence[Field], op: Op, frames: Sequence[Frame], labels: Sequence[str]
) -> Iterator[str]:
    """`frames` and `labels` are those of the calls that differ."""
    different_modules = {Field.OP, Field.PARAMETER, Field.SIZE}.intersection(fields)
    if different_modules and any(_ZERO_3_FILE.search(frame.file) for frame in frames):
        yield from _for_sharding(_MAKE_LEAF, labels)
    elif different_modules and any(_FSDP_FILE.search(frame.file) for frame in frames):
        yield from _for_sharding(_SHARD_AS_ONE, labels)
    else:
        yield from (_(_BY_FIELD[field]) for field in fields[:2])
    if not frames and op == Op.ALL_GATHER and Field.SIZE in fields:
        yield _("If this is DeepSpeed: {advice}", advice=_(_MAKE_LEAF, name=""))


def _for_sharding(fix: str, labels: Sequence[str]) -> Iterator[str]:
    owners = {found[1] for label in labels if (found := _EXPERTS.match(label))}
    yield _(fix, name=f" ({min(owners)})" if len(owners) == 1 and all(owners) else "")
    if not owners:
        yield _(_OTHER_CAUSES)
