"""Calls that NCCL and HCCL log themselves, with NCCL_DEBUG_SUBSYS=COLL or in plog."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from pytracer.ingest.mentions import Mention, Mentions
from pytracer.ingest.operations import dtype_named, op_named
from pytracer.ingest.roster import ProcessKey, Roster, process_key
from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import DTYPE_BYTES, NO_PEER, Dtype, Layer, Op, ReduceOp

_NCCL_DTYPES = (
    *(Dtype.INT8, Dtype.UINT8, Dtype.INT32, Dtype.UINT32, Dtype.INT64, Dtype.UINT64),
    *(Dtype.FLOAT16, Dtype.FLOAT32, Dtype.FLOAT64, Dtype.BFLOAT16),
    *(Dtype.FLOAT8_E4M3, Dtype.FLOAT8_E5M2),
)
_NCCL_REDUCE_OPS = (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MAX, ReduceOp.MIN, ReduceOp.AVG)
_REDUCING = (Op.ALL_REDUCE, Op.REDUCE, Op.REDUCE_SCATTER)
_SENT_AS_BYTES = (Op.ALL_GATHER, Op.BROADCAST)
_LARGEST_COUNT = 1 << 58


@dataclass(eq=False)
class _Member:
    """One process's lines about one communicator."""

    init: Mention | None
    lines: list[Mention] = field(default_factory=list)
    index: int | None = None
    rank: int | None = None

    @property
    def collectives(self) -> list[Mention]:
        """The libraries drop empty calls, so a rank may skip one."""
        named = ((line, op_named(line.fields["op"])) for line in self.lines)
        return [m for m, op in named if op.is_collective and op != Op.UNKNOWN and m.number("count")]


def add_library_calls(mentions: Mentions, roster: Roster, whole: bool) -> None:
    """`whole`: no line of the log was skipped."""
    if not mentions("folded"):  # Ray drops lines that differ only in their numbers
        countable = whole and not mentions("broken_call")
        for key, members in _nccl_communicators(mentions, roster).items():
            _add_communicator(key, members, Layer.NCCL, roster, countable)
        for key, members in _hccl_communicators(mentions, roster).items():
            _add_communicator(key, members, Layer.HCCL, roster, countable)
    _add_failed_tasks(mentions, roster)


def unfinished_inits(mentions: Mentions) -> list[Mention]:
    """The first line of each communicator whose set-up nobody is seen to complete."""
    inits = mentions("library_init")
    done = [m for m in inits if m.fields["state"] == "COMPLETE"]
    ids, pointers = {m.fields.get("id") for m in done}, {m.fields["comm"] for m in done}
    latest = max((m.last for m in done), default=0)
    started = (m for m in inits if m.fields["comm"] not in pointers and m.order > latest)
    return list({m.fields.get("id"): m for m in started if m.fields.get("id") not in ids}.values())


def _nccl_communicators(mentions: Mentions, roster: Roster) -> dict[str, list[_Member]]:
    inits = {(process_key(m), m.fields["comm"]): m for m in mentions("library_init")}
    members: dict[tuple[ProcessKey, str], _Member] = {}
    for line in mentions("library_call"):
        handle = process_key(line), line.fields["comm"].removeprefix("0x")
        members.setdefault(handle, _Member(inits.get(handle))).lines.append(line)
    by_key: dict[str, list[_Member]] = defaultdict(list)
    for member in members.values():
        first = member.lines[0]
        member.index = member.init.rank("index") if member.init else first.voice.device
        member.rank = roster.rank_of(first)
        by_key[_identity(member.init, inits) or f"of {first.fields['size']}"].append(member)
    for found in by_key.values():
        if len(by_key) == 1 and _fills_one_host(found):
            for member in found:
                member.rank = member.index if member.rank is None else member.rank
    return {key: found for key, found in by_key.items() if _is_one_communicator(found)}


def _identity(init: Mention | None, inits: dict[tuple[ProcessKey, str], Mention]) -> str | None:
    path: list[str] = []
    while init and "parent" in init.fields and "split" in init.fields and len(path) < 8:
        path.insert(0, f"{init.fields['split']}.{init.fields['color']}")
        init = inits.get((process_key(init), init.fields["parent"]))
    return "/".join([init.fields["id"], *path]) if init and "id" in init.fields else None


def _fills_one_host(members: list[_Member]) -> bool:
    """Then, with no other communicator in sight, a process's device is its rank."""
    size = members[0].lines[0].number("size") or 0
    hosts = {member.lines[0].voice.host[-2:] for member in members}
    return len(hosts) == 1 and size <= 8 and all((m.index or 0) < size for m in members)


def _is_one_communicator(members: list[_Member]) -> bool:
    indexes, ranks = {m.index for m in members}, {m.rank for m in members}
    return len(indexes - {None}) == len(ranks - {None}) == len(members)


def _hccl_communicators(mentions: Mentions, roster: Roster) -> dict[str, list[_Member]]:
    inits = {(m.voice.pid, m.fields.get("id")): m for m in mentions("hccl_init")}
    members: dict[tuple[int, str], _Member] = {}
    for line in mentions("hccl_call"):
        handle = line.voice.pid, line.fields["id"]
        new = _Member(inits.get(handle), [], line.rank("index"), roster.rank_of(line))
        members.setdefault(handle, new).lines.append(line)
    by_key: dict[str, list[_Member]] = defaultdict(list)
    for (_, name), member in members.items():
        by_key[name].append(member)
    if len(by_key) == 1:
        for member in members.values():
            member.rank = member.index if member.rank is None else member.rank
    return {key: found for key, found in by_key.items() if _is_one_communicator(found)}


def _add_communicator(
    key: str, members: list[_Member], layer: Layer, roster: Roster, countable: bool
) -> None:
    positions = _printed_positions(members) or (countable and _counted_positions(members))
    if not positions:
        return
    for member, seqs in zip(members, positions, strict=True):
        first = member.lines[0]
        draft = roster.draft(member.rank, first)
        draft.locate(first.voice.host, first.voice.pid)
        size = (member.init or first).rank("size")
        name = "" if key.startswith("of ") else key
        details = {"name": name, "layer": str(layer), "size": size, "index": member.index}
        group = draft.group(f"{layer}:{key}", **details)
        for line, seq in zip(member.collectives, seqs, strict=True):
            draft.call(_call(line, layer, group, seq), line.quote)


def _printed_positions(members: list[_Member]) -> list[list[int]] | None:
    """NCCL's opCount is a position only where it is seen to rise by one with each call."""
    if any(
        len(m.collectives) != len(m.lines) or "count_at" not in m.lines[0].fields for m in members
    ):
        return None
    counts = [[int(line.fields["count_at"], 16) for line in m.lines] for m in members]
    rising = all(b == a + 1 for own in counts for a, b in pairwise(own))
    if not rising or not all(own[-1] for own in counts):
        return None
    shift = int(any(own[0] == 0 for own in counts))
    return [[count + shift for count in own] for own in counts]


def _counted_positions(members: list[_Member]) -> list[list[int]] | None:
    """Counting lines needs the start of the communicator, or as many lines from every member."""
    lengths = [len(member.collectives) for member in members]
    firsts = {str(_call(line, Layer.NCCL, 0, 0)) for m in members for line in m.collectives[:1]}
    if all(member.init for member in members) or len(set(lengths)) == len(firsts) == 1:
        return [list(range(1, length + 1)) for length in lengths]
    return None


def _call(line: Mention, layer: Layer, group: int, seq: int) -> Call:
    op, count = op_named(line.fields["op"]), min(line.number("count") or 0, _LARGEST_COUNT)
    dtype, reduce_op, root = dtype_named(line.fields.get("dtype", "")), ReduceOp.NONE, NO_PEER
    if line.name == "library_call":
        dtype = dict(enumerate(_NCCL_DTYPES)).get(int(line.fields["dtype"]), Dtype.UNKNOWN)
        if op in _REDUCING:
            reduce_op = dict(enumerate(_NCCL_REDUCE_OPS)).get(
                int(line.fields["reduce_op"]), reduce_op
            )
        if op in (Op.BROADCAST, Op.REDUCE):
            root = line.rank("root") or 0
        if op in _SENT_AS_BYTES and dtype != Dtype.UNKNOWN:
            count, dtype = count * DTYPE_BYTES[dtype], Dtype.INT8
    if line.fields["op"].endswith(("V", "VC")):  # each rank has a count of its own
        count = -1
    count = max(count, -1)
    return Call(
        seq=seq,
        op=op,
        count_in=count,
        count_out=count,
        dtype=dtype,
        reduce_op=reduce_op,
        peer=root,
        group=group,
        layer=layer,
    )


def _add_failed_tasks(mentions: Mentions, roster: Roster) -> None:
    """plog spreads the call that timed out on the device over three lines."""
    latest: dict[tuple[int, str], Mention] = {}
    tasks: dict[tuple[str, int], tuple[Mention, Mention, Mention]] = {}
    for line in mentions("hccl_task_op", "hccl_task", "hccl_task_data"):
        latest[line.voice.pid, line.name] = line
        op, place = (latest.get((line.voice.pid, name)) for name in ("hccl_task_op", "hccl_task"))
        if line.name == "hccl_task_data" and op and place:
            tasks.setdefault((place.fields["id"], line.voice.pid), (op, place, line))
    names = {name for name, _ in tasks}
    for op, place, data in tasks.values():
        rank, index, seq = roster.rank_of(data), place.rank("index"), data.number("seq") or 0
        if rank is None and len(names) == 1 and roster.world_size in (0, place.number("size")):
            rank = index
        data.fields["op"] = op.fields["op"]
        if rank is None or seq <= 0 or not op_named(op.fields["op"]).is_collective:
            continue
        draft, name = roster.draft(rank, data), place.fields["id"]
        details = {"name": name, "layer": "hccl", "size": place.rank("size"), "index": index}
        call = _call(data, Layer.HCCL, draft.group(f"hccl task:{name}", **details), seq)
        draft.call(replace(call, error=-1), data.quote, "EI0002")
