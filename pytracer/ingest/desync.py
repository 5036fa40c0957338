"""torch's desync report: where every rank of a group stands, by a counter of its own."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pytracer.common.ranges import fold
from pytracer.ingest.drafts import DEFAULT_GROUP
from pytracer.ingest.mentions import Mention, Mentions, ranks_in
from pytracer.ingest.operations import op_named
from pytracer.ingest.roster import Roster
from pytracer.trace.calls import Call
from pytracer.trace.vocabulary import Flag, Op

_ROW = re.compile(r"\[([\d,\s]+)\]\s*(started|finished)\s*([A-Z_]+)")
_PARTS = ("desync_finished", "desync_started", "desync_never", "desync_snapshot")


@dataclass(frozen=True, slots=True)
class _State:
    seq: int
    finished: bool
    op: Op
    mention: Mention


def add_desync_report(mentions: Mentions, roster: Roster) -> None:
    # In a group that is not in order, the report's ranks cannot be turned into global ones.
    speakers = mentions("desync", "work_timeout")
    if any(m.voice.rank not in (None, m.rank("index")) for m in speakers if "index" in m.fields):
        return
    states = _states(mentions(*_PARTS))
    first_missed = min((s.seq + 1 for s in states.values() if s.finished), default=None)
    size = len(states) if mentions("desync_snapshot") and len(states) - 1 in states else 0
    for rank, state in states.items():
        draft = roster.draft(rank, state.mention)
        details = DEFAULT_GROUP | {"key": "desync"}
        if size > max(states):
            details |= {"ranks": fold(range(size))}
        group = draft.group(**details, index=rank)
        quote = state.mention.quote
        finished = state.seq if state.finished else 0
        draft.event("position", group=group, issued=state.seq, finished=finished, quote=quote)
        if state.finished:
            continue
        # A rank that has started a later call is still held by the first that a peer missed.
        if first_missed is not None and first_missed < state.seq:
            draft.call(Call(seq=first_missed, group=group, flags=Flag.WATCHED.value), quote)
        draft.call(Call(seq=state.seq, op=state.op, group=group, flags=Flag.WATCHED.value), quote)


def _states(parts: list[Mention]) -> dict[int, _State]:
    """Every rank prints the report. A rank's furthest state is its latest."""
    states: dict[int, _State] = {}
    for mention in parts:
        seq = max(mention.number("seq") or 0, 0)
        rows = _ROW.findall(mention.fields.get("rows", ""))
        if "ranks" in mention.fields:
            started = mention.name == "desync_started"
            rows = [(mention.fields["ranks"], "started" if started else "finished", "")]
        for ranks, how, op in rows:
            new = _State(seq, how == "finished", op_named(op), mention)
            for rank in ranks_in(ranks):
                states[rank] = max(states.get(rank, new), new, key=_progress)
    return states


def _progress(state: _State) -> tuple[int, bool, bool]:
    return state.seq, state.finished, not state.finished and state.op != Op.UNKNOWN
