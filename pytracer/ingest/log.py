"""From what the logs of one job mention to its processes."""

from __future__ import annotations

import re
from dataclasses import replace

from pytracer.ingest.desync import add_desync_report
from pytracer.ingest.endings import add_endings
from pytracer.ingest.library_calls import add_library_calls, unfinished_inits
from pytracer.ingest.mentions import Mention, Mentions, ranks_in
from pytracer.ingest.pasted_stacks import snapshots_in
from pytracer.ingest.roster import Roster
from pytracer.ingest.watchdog import add_watchdog_calls
from pytracer.trace.process import Process

# These become calls, groups and endings. Every other message becomes a `stated` event.
_TRANSLATED = re.compile(
    r"work_status|failed_stack|desync_\w+|library_(call|init)|broken_call|hccl_(call|init|task\w*)"
    r"|exception|uncaught|out_of_memory|crash|(?!worker|job)\w+_exit|torchrun_summary|identity|world"
    r"|launch|devices|per_node|ray_rank"
)
_SIGNS_OF_LIFE = (
    *("worker", "launcher", "training", "step", "stack"),
    *("spawned", "worker_exit", "last_line"),
)


def processes_from(mentions: Mentions, whole: bool) -> list[Process]:
    roster = Roster(mentions)
    add_watchdog_calls(mentions, roster)
    add_desync_report(mentions, roster)
    add_library_calls(mentions, roster, whole)
    add_endings(mentions, roster)
    for mention in mentions("launch", "devices"):
        name = "process" if mention.name == "launch" else "devices"
        roster.draft(None, mention).event(name, **mention.fields, quote=mention.quote)
    for mention in unfinished_inits(mentions) if whole else ():
        _state(replace(mention, name="init_unfinished"), roster)
    for mention in mentions("launch")[:1] if roster.on_one_node else ():
        _state(replace(mention, name="one_node", fields={}), roster)
    everything = mentions()
    for mention in everything:
        if not _TRANSLATED.fullmatch(mention.name):
            _state(mention, roster)
    if everything:
        roster.draft(None, everything[0])
    world_size = roster.world_size
    if any(rank is not None and rank >= world_size for rank in roster.drafts):
        world_size = 0
    logged = [draft.finish(world_size) for draft in roster.drafts.values()]
    return [*logged, *snapshots_in(mentions, roster)]


def _state(mention: Mention, roster: Roster) -> None:
    rank = None if mention.name in _SIGNS_OF_LIFE else roster.rank_of(mention)
    roster.draft(rank, mention).event(
        "stated",
        what=mention.name,
        host=roster.host_of(mention, rank),
        quote=mention.quote,
        file=mention.file,
        order=mention.order,
        last=max(mention.last, mention.order),
        named=_named_ranks(mention, rank, roster),
        fields=mention.fields,
    )


def _named_ranks(mention: Mention, speaker: int | None, roster: Roster) -> list[int]:
    """The global ranks that a message points at. Ranks within a subgroup cannot be translated."""
    if mention.name == "heartbeat":
        rank = roster.rank_on_device(mention.number("device") or 0)
        return [] if rank is None else [rank]
    index = 0 if mention.name == "monitored_barrier" else mention.rank("index")
    if index is not None and (roster.shows_subgroups if speaker is None else index != speaker):
        return []
    if mention.name == "id_wait":  # a send's communicator has two ranks, which it numbers anew
        root = mention.rank("root")
        return [] if root is None or ":" in mention.fields.get("key", "") else [root]
    if mention.name in ("ddp_models", "zero_order"):
        return ranks_in(f"{mention.fields['index']} {mention.fields['other']}")
    peer = mention.fields.get("peer", "") if mention.name.endswith("_peer") else ""
    return ranks_in(mention.fields.get("ranks", peer))
