"""Turns the stacks in a log into snapshots of ranks, as `pytracer snapshot` would take them."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import count

from pytracer.common.ranges import MAX_RANKS
from pytracer.ingest.drafts import Draft
from pytracer.ingest.mentions import Mention, Mentions
from pytracer.ingest.roster import Roster
from pytracer.trace.process import Process

# Launchers, and the helpers of ranks.
_NO_RANK = re.compile(
    r"distributed/(run|launch|elastic/agent/.*)\.py|deepspeed/launcher/|accelerate/commands/|"
    r"multiprocessing/spawn\.py:(join|start_processes)|:_worker_loop|resource_tracker\.py|"
    r"compile_worker/|multiprocess(ing)?/pool\.py:worker"
)
_LOCAL_RANK = re.compile(r"(?:--local[_-]rank[= ]|_TP)(\d{1,3})\b")


def snapshots_in(mentions: Mentions, roster: Roster) -> list[Process]:
    """None of a lone process, which has nothing to be compared with."""
    latest: dict[object, Mention] = {}
    for mention in mentions("stack"):
        places = " ".join(f"{file}:{function}" for file, _, function in mention.fields["stack"])
        if not _NO_RANK.search(places):
            names = (mention.fields.get(name) for name in ("pid", "thread", "rank"))
            latest[(mention.file, mention.voice.rank, *mention.labels.values(), *names)] = mention
    dumps = list(latest.values())
    if len(dumps) < 2:
        return []
    ranks = _ranks(dumps, mentions, roster)
    free = (rank for rank in count() if rank not in ranks.values())
    by_pid = sorted(dumps, key=lambda dump: dump.number("pid") or 0)
    guesses = {dump: next(free) for dump in by_pid if dump not in ranks}
    numbered = {rank: dump for dump, rank in (ranks | guesses).items()}
    size = roster.world_size if max(numbered) < roster.world_size else 0
    return [_snapshot(d, rank).finish(size, guessed=d in guesses) for rank, d in numbered.items()]


def _ranks(dumps: list[Mention], mentions: Mentions, roster: Roster) -> dict[Mention, int]:
    started = {m.number("pid"): m.fields["command"] for m in mentions("spawned")}

    def stated(dump: Mention) -> int | None:
        known = dump.rank("rank"), roster.rank_of(dump), roster.rank_of_pid(dump.number("pid"))
        return next((rank for rank in known if rank is not None), None)

    def local(dump: Mention) -> str | None:
        command = f"{dump.fields.get('command')} {started.get(dump.number('pid'))}"
        found = _LOCAL_RANK.search(command)
        return found[1] if found else dump.labels.get("local")

    ranks = {dump: rank for dump in dumps if (rank := stated(dump)) is not None}
    ways: list[Callable[[Mention], str | None]] = [
        lambda dump: dump.labels.get("mpi") or dump.labels.get("task")
    ]
    if all(m.number("count") == 1 for m in mentions("nodes")) and roster.world_size <= 16:
        ways.append(local)
    for way in ways if len(ranks) < len(dumps) else ():
        numbers = {dump: int(text) for dump in dumps if (text := way(dump))}
        if len(set(numbers.values())) == len(dumps) and max(numbers.values()) < MAX_RANKS:
            return numbers | ranks
    return ranks


def _snapshot(dump: Mention, rank: int) -> Draft:
    draft = Draft(dump.quote.partition(": ")[0], "snapshot", rank)
    draft.locate(dump.labels.get("host", ""), (dump.number("pid") or 0) % (1 << 31))
    native = dump.fields["native"]
    stack = dump.fields["stack"] or [(library, 0, symbol) for symbol, library in native]
    draft.event("snapshot", threads=[{"stack": stack}], native=native)
    return draft
