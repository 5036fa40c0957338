"""Groups, positions and the arguments of calls."""

from pytracer.analysis.model import GroupState
from pytracer.analysis.wording.quotes import short_list
from pytracer.common.message import _, _n, name_ranks
from pytracer.trace.calls import Call
from pytracer.trace.signatures import agreed_count
from pytracer.trace.vocabulary import NO_PEER, Dtype, Flag, Op, ReduceOp


def group(state: GroupState, briefly: bool = False) -> str:
    own = state.group
    name = own.name if len(own.name) <= 12 else own.name[:8]
    if own.is_default:
        text: str = _("the default group")
    elif own.layer == "torch":
        text = _("group {name}", name=name).rstrip()
    else:
        text = _("{library} communicator {name}", library=own.layer.upper(), name=name).rstrip()
    if own.cpu_side:
        text = _("the {backend} side of {group}", backend=own.backend, group=text)
    if own.is_default or briefly:
        return text
    description = "" if own.description == "graph replays" else own.description
    notes = ", ".join(filter(None, [description, name_ranks(state.ranks, 4) if own.ranks else ""]))
    return _("{name} ({notes})", name=text, notes=notes) if notes else text


def position(state: GroupState, call: Call) -> str:
    """`all_reduce #4 of the default group`, or `recv from rank 3`."""
    if call.op == Op.COMM_DESTROY:
        return "destroy_process_group"
    if not call.op.is_point_to_point:
        op = _("collective") if call.op == Op.UNKNOWN else str(call.op)
        op = _("graph replay") if call.has(Flag.REPLAY) else op
        return _("{op} #{seq} of {group}", op=op, seq=call.seq, group=group(state))
    rank = state.rank_at(call.peer)
    peer = _("any rank") if call.peer == NO_PEER else _("a peer") if rank is None else [rank]
    text = (
        _("send to {peer}", peer=peer) if call.op == Op.SEND else _("recv from {peer}", peer=peer)
    )
    text = _("{call} with tag {tag}", call=text, tag=call.tag) if call.tag else text
    return text if state.group.is_default else _("{call} in {group}", call=text, group=group(state))


def data(call: Call) -> str:
    count = call.count_in if agreed_count(call) < 0 else agreed_count(call)
    if call.dtype == Dtype.UNKNOWN:
        return "" if count < 0 else _n("{count:,} element", "{count:,} elements", count)
    return str(call.dtype) if count < 0 else f"{count:,} x {call.dtype}"


def options(state: GroupState, call: Call) -> str:
    found = [] if call.reduce_op == ReduceOp.NONE else [str(call.reduce_op)]
    if call.peer != NO_PEER and call.op.is_collective:
        root = state.rank_at(call.peer)
        found.append(f"root {call.peer if root is None else root}")
    if call.splits and call.op != Op.ALL_TO_ALL:
        found.append(f"split {short_list(call.splits)}")
    return ", ".join(found)
