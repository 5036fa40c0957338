"""Calls and positions from the watchdogs of torch and torch_npu.

The difficulty is the group. A timeout does not name it, and its `[Rank N]` is local to it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pytracer.ingest.drafts import DEFAULT_GROUP, printed_group
from pytracer.ingest.mentions import LARGEST_WORLD, Mention, Mentions
from pytracer.ingest.operations import op_named
from pytracer.ingest.roster import Roster
from pytracer.trace.calls import Call
from pytracer.trace.process import Frame
from pytracer.trace.vocabulary import UNKNOWN_COUNT, Flag, Op

_TIMED_OUT = "Watchdog caught collective operation timeout"
_FRAME = re.compile(r"#\d+\s*(\S+)\s+from\s*(\S+?):(\d{1,9})")
_SHARDED = (Op.ALL_GATHER, Op.REDUCE_SCATTER)
_UNNAMED = {"key": "printed:", "name": "(unnamed)"}


@dataclass(eq=False)
class _Record:
    """A timeout or a status line, and where it belongs."""

    mention: Mention
    rank: int | None
    index: int | None
    seq: int | None  # the position that it is stuck at
    named: dict[str, str] = field(default_factory=dict)  # the parts of its group's prefix
    group: dict[str, Any] = field(default_factory=dict)

    @property
    def in_order(self) -> bool:
        """Whether its rank in the group is its global rank, as it is in the default group."""
        return self.rank == self.index

    @property
    def actor(self) -> str:
        return self.mention.labels.get("actor", "")


def add_watchdog_calls(mentions: Mentions, roster: Roster) -> None:
    timeouts = _without_repeats([_record(m) for m in mentions("work_timeout")])
    statuses = [_record(m) for m in mentions("work_status")]
    records = [*timeouts, *statuses]
    _name_by_status(timeouts, statuses)
    _find_ranks(records, roster)
    timeouts = [record for record in timeouts if record.rank is not None and record.seq]
    statuses = [record for record in statuses if record.rank is not None]
    _find_groups(timeouts, statuses)
    _size_groups(timeouts)
    stacks = {m.voice.rank: _stack(m) for m in reversed(mentions("failed_stack"))}
    vague = _vague_positions(timeouts)
    for record in sorted(timeouts, key=lambda record: record.seq or 0):
        _add_timeout(record, roster, stacks.pop(record.rank, []), vague)
    timed_out = {(record.rank, record.group["key"]) for record in timeouts}
    elsewhere = _senders(statuses) - {record.rank for record in timeouts}
    for record in statuses:
        if record.seq or record.rank not in elsewhere:
            _add_status(record, roster, timed_out)


def _senders(statuses: list[_Record]) -> set[int | None]:
    """A dump signal's sender timed out. Where its own group is idle, it did so in another."""
    own = {record.rank for record in statuses if "own" in record.mention.fields}
    return own | {record.mention.rank("sender") for record in statuses}


def _record(mention: Mention) -> _Record:
    named = {k: v for k, v in mention.fields.items() if k in ("guid", "pg", "description")}
    seq, issued, finished = map(mention.number, ("seq", "issued", "finished"))
    if seq is None and issued is not None and issued > max(finished or 0, 0):
        seq = max(finished or 0, 0) + 1
    seq = seq if seq is not None and seq > 0 else None
    return _Record(mention, mention.voice.rank, mention.rank("index"), seq, named)


def _without_repeats(timeouts: list[_Record]) -> list[_Record]:
    """A timeout is printed again in the exception's text, then often with no global rank."""
    by_text: dict[tuple[object, ...], list[_Record]] = defaultdict(list)
    for record in sorted(timeouts, key=lambda record: record.rank is None):
        work = map(record.mention.fields.get, ("op", "numel_in", "numel_out", "elapsed"))
        alike = by_text[(record.index, record.seq, *work)]
        first = next((r for r in alike[-64:] if record.rank in (None, r.rank)), None)
        if first is None:
            alike.append(record)
        else:
            first.named = first.named or record.named
    kept = [record for alike in by_text.values() for record in alike]
    return sorted(kept, key=lambda record: record.mention.order)


def _name_by_status(timeouts: list[_Record], statuses: list[_Record]) -> None:
    names = {(s.rank, s.index, s.seq): s.named for s in reversed(statuses) if s.named}
    for record in timeouts:
        record.named = record.named or names.get((record.rank, record.index, record.seq), {})


def _is_default(record: _Record) -> bool:
    name = record.named.get("guid") or record.named.get("pg")
    return name == "0" or record.named.get("description") == "default_pg"


def _find_ranks(records: list[_Record], roster: Roster) -> None:
    """Older releases print only the rank in the group. It is global unless groups are in sight."""
    unmarked = [record for record in records if record.rank is None]
    places = [(r.index, r.seq) for r in unmarked if r.mention.name == "work_timeout"]
    subgroups = len(set(places)) < len(places) or any(
        r.rank is not None and r.index is not None and not r.in_order for r in records
    )
    for record in unmarked:
        if _is_default(record) or not (subgroups or record.named):
            record.rank = record.index
        else:
            record.rank = roster.rank_of(record.mention)


def _find_groups(timeouts: list[_Record], statuses: list[_Record]) -> None:
    for record in (r for r in (*timeouts, *statuses) if r.named):
        name = record.named.get("guid") or record.named["pg"]
        record.group = printed_group(name, record.named.get("description", ""))
        # A bare "PG 2" counts the groups of that process, so it is not the same group everywhere.
        if record.named.keys() == {"pg"} and not record.in_order:
            record.group = _alone(record, name)
    nearby = [r for r in (*timeouts, *statuses) if r.named and r.in_order]
    subgroups = any(not r.in_order for r in timeouts if r.index is not None and not r.named)
    guesses: dict[int | None, dict[str, Any]] = {}
    for record in (r for r in (*timeouts, *statuses) if not r.named):
        if record.in_order and record.seq not in guesses:
            guesses[record.seq] = _guess_group(record.seq, nearby, subgroups)
        record.group = dict(guesses[record.seq]) if record.in_order else _alone(record)
    # Sends and receives have a counter of their own, which status lines print as well.
    messages = [record for record in timeouts if _may_be_message(record.mention)]
    mixed = {record.group["key"] for record in messages}
    for record in (*messages, *(s for s in statuses if s.group["key"] in mixed)):
        record.group |= {"key": f"{record.group['key']} of {record.rank}", "ranks": "", "size": 0}
    if len({record.actor for record in (*timeouts, *statuses)} - {""}) > 1:
        for record in (*timeouts, *statuses):  # each kind of Ray actor has a world of its own
            record.group["key"] += f" in {record.actor}"


def _guess_group(seq: int | None, named: list[_Record], subgroups: bool) -> dict[str, Any]:
    """For ranks that are in order in a group that their own lines do not name."""
    there = {r.group["key"]: r.group for r in named if seq is None or _is_near(r, seq)}
    if len(there) == 1:
        return next(iter(there.values()))
    return _UNNAMED if there or subgroups or any(map(_is_default, named)) else DEFAULT_GROUP


def _is_near(record: _Record, seq: int) -> bool:
    issued, finished = record.mention.number("issued"), record.mention.number("finished")
    if issued is None:
        return record.seq == seq
    return (finished or 0) <= seq <= max(issued, 0) + 1


def _alone(record: _Record, name: str = "(unnamed)") -> dict[str, Any]:
    return {"key": f"printed:{name} of {record.rank}", "name": name}


def _may_be_message(mention: Mention) -> bool:
    op = op_named(mention.fields["op"])
    return op.is_point_to_point or (op == Op.COALESCED and not mention.number("numel_in"))


def _multiple(mention: Mention) -> int:
    """How many times its whole holds one rank's part, or 0."""
    given, received = mention.number("numel_in") or 0, mention.number("numel_out") or 0
    if op_named(mention.fields["op"]) == Op.REDUCE_SCATTER:
        given, received = received, given
    return received // given if given > 0 and received > 0 and received % given == 0 else 0


def _size_groups(timeouts: list[_Record]) -> None:
    """An all-gather's output is its input times the size of the group. So in reverse."""
    members: dict[str, list[_Record]] = defaultdict(list)
    for record in timeouts:
        members[record.group["key"]].append(record)
    for records in members.values():
        gathers = (r.mention for r in records if op_named(r.mention.fields["op"]) in _SHARDED)
        sizes = {_multiple(mention) for mention in gathers}
        if len(sizes) == 1 and max(r.index or 0 for r in records) < min(sizes) <= LARGEST_WORLD:
            for record in records:
                record.group = {"size": min(sizes), **record.group}


def _vague_positions(timeouts: list[_Record]) -> set[tuple[str, int | None]]:
    """A coalesced call prints only its first tensor, unless it plainly gathers or scatters."""
    multiples: dict[tuple[str, int | None], set[int]] = defaultdict(set)
    for record in timeouts:
        if "COALESCED" in record.mention.fields["op"]:
            multiples[record.group["key"], record.seq].add(_multiple(record.mention))
    return {position for position, seen in multiples.items() if len(seen) > 1 or min(seen) < 2}


def _add_timeout(
    record: _Record, roster: Roster, stack: list[Frame], vague: set[tuple[str, int | None]]
) -> None:
    mention = record.mention
    draft = roster.draft(record.rank, mention)
    op = op_named(mention.fields["op"])
    counts = [mention.number("numel_in"), mention.number("numel_out")]
    if "COALESCED" in mention.fields["op"]:
        whole = op if op == Op.REDUCE_SCATTER else Op.ALL_GATHER
        op = Op.COALESCED if (record.group["key"], record.seq) in vague else whole
    count_in, count_out = (UNKNOWN_COUNT if n is None or n < 0 else n for n in counts)
    call = Call(
        seq=record.seq or 0,
        op=op,
        count_in=count_in,
        count_out=count_out,
        group=draft.group(**record.group, index=record.index),
        site=draft.site(stack),
        error=-1,
    )
    draft.call(call, mention.quote, _TIMED_OUT)
    draft.locate(mention.labels.get("host", ""), 0)


def _add_status(record: _Record, roster: Roster, timed_out: set[tuple[int | None, str]]) -> None:
    mention = record.mention
    issued, finished = mention.number("issued"), mention.number("finished")
    if issued is None or (finished or 0) > max(issued, 0):
        return
    draft = roster.draft(record.rank, mention)
    group = draft.group(**record.group, index=record.index)
    position = {"issued": max(issued, 0), "finished": max(finished or 0, 0)}
    draft.event("position", group=group, **position, quote=mention.quote)
    if record.seq and (record.rank, record.group["key"]) not in timed_out:
        timed_out.add((record.rank, record.group["key"]))
        failed = "seq" in mention.fields
        call = Call(seq=record.seq, group=group, error=-failed, flags=Flag.WATCHED.value)
        draft.call(call, mention.quote, _TIMED_OUT if failed else "")


def _stack(mention: Mention) -> list[Frame]:
    rows = _FRAME.findall(mention.fields["frames"])
    return [Frame(file, int(line), function) for function, file, line in reversed(rows)]
