"""Splits logs into launches: `>>` appends them, and a launcher restarts its workers."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from pytracer.ingest.mentions import ENDS, STARTS, Mention, Mentions

# torchrun's --log-dir.
ATTEMPT_FOLDER = re.compile(r"(.*)\battempt_(\d{1,6})/\d+/[^/]+")
_GOOD_ENDS = ("finished", "worker_exit", "job_exit")
_YEAR, _MONTH = 12 * 31 * 86400, 31 * 86400
_NODES_START_WITHIN = 1800


def split_launches(mentions: Sequence[Mention]) -> list[Mentions]:
    """Oldest first. Files are aligned at their ends: the last launch of each is the same one."""
    by_file: dict[str, list[Mention]] = defaultdict(list)
    for mention in mentions:
        by_file[mention.file].append(mention)
    folders = {file: found for file in by_file if (found := ATTEMPT_FOLDER.fullmatch(file))}
    attempts = sorted({int(found[2]) for found in folders.values()}, reverse=True)
    launches: dict[int, Mentions] = defaultdict(Mentions)
    for file, own in by_file.items():
        cuts = [] if file in folders else sorted({*_new_launches(own), *_restarts(own)})
        later = attempts.index(int(folders[file][2])) if file in folders else 0
        for mention in own:
            launches[later + len(cuts) - bisect_right(cuts, mention.order)].add(mention)
    return [launches[age] for age in sorted(launches, reverse=True)]


def _new_launches(mentions: list[Mention]) -> Iterator[int]:
    """A launcher starts after another has ended. So does the next node's, in joined logs."""
    starts = [
        at
        for (_, before), (at, mention) in pairwise(
            (at, m) for at, m in enumerate(mentions) if m.name in STARTS or m.name in ENDS
        )
        if mention.name in STARTS and before.name in ENDS
    ]
    begin = 0
    for at, end in pairwise([*starts, len(mentions)]):
        if _is_new_launch(mentions[begin:at], mentions[at:end]):
            begin = _with_preamble(mentions, at)
            yield mentions[begin].order


def _with_preamble(mentions: list[Mention], start: int) -> int:
    """A script echoes its command before the launcher speaks."""
    while mentions[start - 1].name in ("launch", "nodes", "per_node", "one_node", "world"):
        start -= 1
    return start


def _is_new_launch(earlier: list[Mention], later: list[Mention]) -> bool:
    ends = [m for m in earlier if m.name in ENDS]
    starts = [m for m in later if m.name in STARTS]
    if _node(starts[0]) and _node(starts[0]) not in map(_node, earlier):
        return False
    hosts, next_hosts = _reporting_hosts(earlier), _reporting_hosts(later)
    gap = _seconds_between(ends, starts)
    if gap is None:
        failed = any(m.name in ("torchrun_summary", "deepspeed_exit") for m in ends)
        finished = any(m.name in _GOOD_ENDS for m in later) and not next_hosts
        return bool(hosts & next_hosts) or (failed and finished)
    nodes = max((m.rank("count") or 0 for m in (*earlier, *later) if m.name == "nodes"), default=1)
    is_elsewhere = hosts.isdisjoint(next_hosts) and (bool(hosts and next_hosts) or nodes > 1)
    return gap > _NODES_START_WITHIN if is_elsewhere else gap >= 0


def _restarts(mentions: list[Mention]) -> Iterator[int]:
    """torchrun reports each failed attempt in one line, and only the last with a summary."""
    summarised = {m.number("pid") for m in mentions if m.name == "torchrun_summary"}
    announced = [m.order for m in mentions if m.name == "restart"]
    exits = [at for at, m in enumerate(mentions) if m.name == "torchrun_exit"]
    agents: set[tuple[str, str]] = set()
    for at, end in pairwise([*exits, len(mentions)]):
        ended, after = mentions[at], mentions[at + 1 : end]
        if ended.number("pid") in summarised or any(map(_is_final_report, after)):
            agents.clear()
            continue
        agents.add(_agent(ended))
        following = mentions[end] if end < len(mentions) else None
        progress = [m for m in after if m.name in ("training", "step", *_GOOD_ENDS)]
        failed_again = following and _agent(following) in agents and bool(summarised)
        is_in_order = (_seconds_between([ended], [*progress, *mentions[end : end + 1]]) or 0) >= 0
        is_announced = any(m.order in announced for m in after)
        if is_announced or (is_in_order and (failed_again or progress)):
            agents.clear()
            yield ended.order + 1


def _is_final_report(mention: Mention) -> bool:
    return "ChildFailedError" in mention.fields.get("text", "") or mention.name in STARTS


def _node(mention: Mention) -> str:
    return mention.labels.get("host") or mention.labels.get("task", "")


def _agent(ended: Mention) -> tuple[str, str]:
    return _node(ended), ended.fields.get("agent", "")


def _reporting_hosts(mentions: list[Mention]) -> set[str]:
    summaries = (m for m in mentions if m.name == "torchrun_summary")
    return {m.fields["host"] for m in summaries if "host" in m.fields}


def _seconds_between(earlier: list[Mention], later: list[Mention]) -> int | None:
    """Logs often leave out the year."""
    last = next((m.time for m in reversed(earlier) if m.time), None)
    first = next((m.time for m in later if m.time), None)
    return (first - last + _MONTH) % _YEAR - _MONTH if first and last else None
